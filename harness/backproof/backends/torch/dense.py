"""The dense layers, on `torch.nn.Linear`."""

import torch
from torch.nn.utils.parametrizations import weight_norm

from backproof.backends.torch.activations import activation
from backproof.backends.torch.layer import Layout, TorchLayer
from backproof.tensors.arrays import Tensors


class Dense(TorchLayer):
    layouts = {"kernel": Layout("0.weight", (1, 0)), "bias": Layout("0.bias", (0,))}

    def linear(self, weights: Tensors) -> torch.nn.Module:
        return torch.nn.Linear(*weights["kernel"].shape, self.options["bias"], **self.factory)

    def build(self, weights: Tensors) -> torch.nn.Module:
        return torch.nn.Sequential(self.linear(weights), activation(self.options["activation"]))


class WeightNormDense(Dense):
    layouts = {
        "gain": Layout("0.parametrizations.weight.original0", (0, None)),
        "direction": Layout("0.parametrizations.weight.original1", (1, 0)),
        "bias": Layout("0.bias", (0,)),
    }

    def linear(self, weights: Tensors) -> torch.nn.Module:
        return weight_norm(super().linear({"kernel": weights["direction"]}))
