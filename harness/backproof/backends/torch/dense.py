"""The dense layers, on `torch.nn.Linear`."""

import torch
from torch.nn.utils.parametrizations import weight_norm

from backproof.backends.torch.activations import activation
from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.ops import dense as ops


class Dense(TorchLayer):
    op: ops.Dense
    layouts = {"kernel": Layout("0.weight", (1, 0)), "bias": Layout("0.bias", (0,))}

    def linear(self, weights: Values) -> torch.nn.Module:
        return torch.nn.Linear(*weights["kernel"].shape, self.op.bias, **self.factory)

    def build(self, weights: Values) -> torch.nn.Module:
        return torch.nn.Sequential(self.linear(weights), activation(self.op.activation))


class WeightNormDense(Dense):
    layouts = {
        "gain": Layout("0.parametrizations.weight.original0", (0, None)),
        "direction": Layout("0.parametrizations.weight.original1", (1, 0)),
        "bias": Layout("0.bias", (0,)),
    }

    def linear(self, weights: Values) -> torch.nn.Module:
        return weight_norm(super().linear({"kernel": weights["direction"]}))
