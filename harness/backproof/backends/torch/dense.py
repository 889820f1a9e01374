"""The dense layer, on `torch.nn.Linear`."""

import torch

from backproof.arrays import Tensors
from backproof.backends.torch.activations import activation
from backproof.backends.torch.layer import TorchLayer, Values

NAMES = {"kernel": "0.weight", "bias": "0.bias"}


class Dense(TorchLayer):
    def build(self, weights: Tensors) -> torch.nn.Module:
        linear = torch.nn.Linear(*weights["kernel"].shape, self.options["bias"], **self.factory)
        return torch.nn.Sequential(linear, activation(self.options["activation"]))

    def to_torch(self, weights: Tensors) -> Tensors:
        return {NAMES[name]: value.T for name, value in weights.items()}

    def from_torch(self, gradients: Tensors) -> Tensors:
        return {ours: gradients[name].T for ours, name in NAMES.items() if name in gradients}

    def call(self, inputs: Values) -> Values:
        return {"y": self.module(inputs["x"])}
