"""What every layer shares: its modules' weights, and autograd."""

from collections.abc import Mapping
from typing import TypeAlias

import torch

from backproof.arrays import Tensors
from backproof.backends.graph import Layer
from backproof.backends.torch.tensors import to_array, to_tensor
from backproof.model.spec import Node
from backproof.ops import OPS

Values: TypeAlias = dict[str, torch.Tensor]


class TorchLayer(Layer):
    def __init__(self, node: Node, dtype: str, device: torch.device) -> None:
        super().__init__(node, dtype)
        self.options = node.options
        self.device = device
        self.factory = {"device": device, "dtype": getattr(torch, dtype)}
        """The keyword arguments that place a new module."""
        self.module: torch.nn.Module = None

    def build(self, weights: Tensors) -> torch.nn.Module:
        """Make the module that holds the parameters, once for the case."""
        raise NotImplementedError

    def to_torch(self, weights: Tensors) -> Tensors:
        """The weights under the names and in the layouts of the module's parameters."""
        raise NotImplementedError

    def from_torch(self, gradients: Tensors) -> Tensors:
        """The inverse of `to_torch`."""
        raise NotImplementedError

    def call(self, inputs: Values) -> Values:
        raise NotImplementedError

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        if self.module is None:
            self.module = self.build(weights)
        self.module.load_state_dict(self.tensors(self.to_torch(weights)))
        self.module.zero_grad()
        # cuDNN has a recurrent backward pass only after a forward pass in train mode.
        self.module.train(training)

        given, ports = self.tensors(inputs), OPS[self.node.op].inputs
        self.leaves = {k: v.requires_grad_() for k, v in given.items() if ports[k].kind == "real"}
        with torch.set_grad_enabled(training):
            self.outputs = self.call(given)
        return {name: to_array(value) for name, value in self.outputs.items()}

    def backward(self, upstream: Tensors) -> Tensors:
        seeds = self.tensors(upstream)
        torch.autograd.backward([self.outputs[name] for name in seeds], list(seeds.values()))
        parameters = dict(self.module.named_parameters())
        return _gradients(self.leaves) | self.from_torch(_gradients(parameters))

    def tensors(self, arrays: Tensors) -> Values:
        return {name: to_tensor(array, self.device) for name, array in arrays.items()}


def _gradients(leaves: Mapping[str, torch.Tensor]) -> Tensors:
    """Autograd gives None for a leaf that no seeded output depends on."""
    return {
        name: to_array(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)
        for name, leaf in leaves.items()
    }
