"""What every layer shares: its modules' weights, and autograd."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from backproof.backends.torch.tensors import to_array, to_gradient, to_tensor
from backproof.interface.op_backend import Layer
from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops.declaration import Op
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors

Values: TypeAlias = dict[str, torch.Tensor]


class Layout(NamedTuple):
    """How a module holds a weight."""

    parameter: str
    axes: tuple[int | None, ...]
    """For each axis of the parameter, that of the weight, or None for an added one of size 1."""

    def to_torch(self, weight: torch.Tensor) -> torch.Tensor:
        if self.order != sorted(self.order):  # A sparse gradient cannot pass through `permute`.
            weight = weight.permute(self.order)
        for place in self.added:
            weight = weight.unsqueeze(place)
        return weight.contiguous()

    def from_torch(self, parameter: Array) -> Array:
        return parameter.squeeze(self.added).transpose(np.argsort(self.order))

    @property
    def order(self) -> list[int]:
        return [axis for axis in self.axes if axis is not None]

    @property
    def added(self) -> tuple[int, ...]:
        return tuple(place for place, axis in enumerate(self.axes) if axis is None)


class TorchLayer(Layer):
    op: Op
    layouts: Mapping[str, Layout] = {}

    def __init__(self, node: Node, dtype: str, device: torch.device) -> None:
        super().__init__(node, dtype)
        self.op = op_of(node)
        self.device = device
        self.factory = {"device": device, "dtype": getattr(torch, dtype)}
        """The keyword arguments that place a new module."""
        self.module: torch.nn.Module = None

    def build(self, weights: Values) -> torch.nn.Module:
        """Make the module that holds the parameters, once for the case."""
        return torch.nn.Module()

    def to_torch(self, weights: Values) -> Values:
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

    def call_with(self, parameters: Values, inputs: Values) -> Values:
        """`call`, with these tensors in place of the module's parameters."""
        whole = torch.nn.Module()
        whole.module, whole.forward = self.module, self.call
        named = {f"module.{name}": value for name, value in parameters.items()}
        outputs: Values = torch.func.functional_call(whole, named, (inputs,))
        return outputs

    def prepare(self, weights: Values, training: bool) -> Values:
        """Make the module ready for a step, and return the values for its parameters."""
        if self.module is None:
            self.module = self.build(weights)
        # cuDNN has a recurrent backward pass only after a forward pass in train mode.
        self.module.train(training)
        return self.to_torch(weights)

    def watch(self, given: Values) -> None:
        ports = self.op.inputs
        self.leaves = {k: v.requires_grad_() for k, v in given.items() if ports[k].differentiable}

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        parameters = self.prepare(self.tensors(weights), training)
        self.module.load_state_dict(parameters)
        self.module.zero_grad()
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
            if isinstance(found := to_gradient(gradient(parameter)), SparseRows):
                rows[weights[name]] = found
            else:
                gradients[name] = found
        inputs = {name: to_array(gradient(leaf)) for name, leaf in self.leaves.items()}
        return {**inputs, **self.from_torch(gradients), **rows}

    def tensors(self, arrays: Tensors) -> Values:
        return {name: to_tensor(array, self.device) for name, array in arrays.items()}


def gradient(leaf: torch.Tensor) -> torch.Tensor:
    """Autograd gives None for a leaf that no seeded output depends on."""
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
