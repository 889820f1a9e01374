"""What every layer shares: its modules' weights, and autograd."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from backproof.backends.torch.tensors import to_array, to_tensor
from backproof.interface.op_backend import Layer
from backproof.model.spec import Node
from backproof.ops import OPS
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors

Values: TypeAlias = dict[str, torch.Tensor]


class Layout(NamedTuple):
    """How a module holds a weight."""

    parameter: str
    axes: tuple[int | None, ...]
    """For each axis of the parameter, that of the weight, or None for an added one of size 1."""

    def to_torch(self, weight: Array) -> Array:
        return np.expand_dims(weight.transpose(self.order), self.added)

    def from_torch(self, parameter: Array) -> Array:
        return parameter.squeeze(self.added).transpose(np.argsort(self.order))

    @property
    def order(self) -> list[int]:
        return [axis for axis in self.axes if axis is not None]

    @property
    def added(self) -> tuple[int, ...]:
        return tuple(place for place, axis in enumerate(self.axes) if axis is None)


class TorchLayer(Layer):
    layouts: Mapping[str, Layout] = {}

    def __init__(self, node: Node, dtype: str, device: torch.device) -> None:
        super().__init__(node, dtype)
        self.options = node.options
        self.device = device
        self.factory = {"device": device, "dtype": getattr(torch, dtype)}
        """The keyword arguments that place a new module."""
        self.module: torch.nn.Module = None

    def build(self, weights: Tensors) -> torch.nn.Module:
        """Make the module that holds the parameters, once for the case."""
        return torch.nn.Module()

    def to_torch(self, weights: Tensors) -> Tensors:
        """The weights under the names and in the layouts of the module's parameters."""
        return {
            self.layouts[name].parameter: self.layouts[name].to_torch(value)
            for name, value in weights.items()
        }

    def from_torch(self, gradients: Tensors) -> Tensors:
        """The inverse of `to_torch`."""
        return {
            name: layout.from_torch(gradients[layout.parameter])
            for name, layout in self.layouts.items()
            if layout.parameter in gradients
        }

    def call(self, inputs: Values) -> Values:
        return {"y": self.module(inputs["x"])}

    def prepare(self, weights: Tensors, training: bool) -> None:
        if self.module is None:
            self.module = self.build(weights)
        self.module.load_state_dict(self.tensors(self.to_torch(weights)))
        self.module.zero_grad()
        # cuDNN has a recurrent backward pass only after a forward pass in train mode.
        self.module.train(training)

    def watch(self, given: Values) -> None:
        ports = OPS[self.node.op].inputs
        self.leaves = {k: v.requires_grad_() for k, v in given.items() if ports[k].kind == "real"}

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.prepare(weights, training)
        self.watch(given := self.tensors(inputs))
        with torch.set_grad_enabled(training):
            self.outputs = self.call(given)
        return {name: to_array(value) for name, value in self.outputs.items()}

    def propagate(self, upstream: Tensors) -> None:
        seeds = self.tensors(upstream)
        torch.autograd.backward([self.outputs[name] for name in seeds], list(seeds.values()))

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        self.propagate(upstream)
        gradients: Tensors = {}
        rows: dict[str, Gradient] = {}
        weights = {layout.parameter: name for name, layout in self.layouts.items()}
        for name, parameter in self.module.named_parameters():
            if (found := gradient(parameter)).is_sparse:
                # Repeated rows stay apart, since summing them is the optimizer's work.
                indices, values = to_array(found._indices()[0]), to_array(found._values())
                rows[weights[name]] = SparseRows(indices, values, tuple(found.shape))
            else:
                gradients[name] = to_array(found)
        inputs = {name: to_array(gradient(leaf)) for name, leaf in self.leaves.items()}
        return {**inputs, **self.from_torch(gradients), **rows}

    def tensors(self, arrays: Tensors) -> Values:
        return {name: to_tensor(array, self.device) for name, array in arrays.items()}


def gradient(leaf: torch.Tensor) -> torch.Tensor:
    """Autograd gives None for a leaf that no seeded output depends on."""
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
