"""What every layer shares: its modules' weights, and autograd."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import torch

from backproof.backends.torch.tensors import to_array, to_gradient, to_view
from backproof.interface.op_backend import Layer
from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops.declaration import Op
from backproof.tensors.arrays import Gradient, Tensors

Values: TypeAlias = dict[str, torch.Tensor]


class Layout(NamedTuple):
    """How a module holds a weight."""

    parameter: str
    axes: tuple[int | None, ...]
    """For each axis of the parameter, that of the weight, or None for an added one of size 1."""

    def to_torch(self, weight: torch.Tensor) -> torch.Tensor:
        order = [axis for axis in self.axes if axis is not None]
        if order != sorted(order):  # A sparse gradient cannot pass through `permute`.
            weight = weight.permute(order)
        for place in (place for place, axis in enumerate(self.axes) if axis is None):
            weight = weight.unsqueeze(place)
        return weight.contiguous()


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
        self.leaves: Values = {}

    def build(self, weights: Values) -> torch.nn.Module:
        """Make the module that holds the parameters, once for the case."""
        return torch.nn.Module()

    def to_torch(self, weights: Values) -> Values:
        """The weights under the names and in the layouts of the module's parameters."""
        return {
            self.layouts[name].parameter: self.layouts[name].to_torch(value)
            for name, value in weights.items()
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

    def watch(self, given: Values) -> Values:
        ports = self.op.inputs
        real = (name for name in given if name not in ports or ports[name].differentiable)
        self.leaves |= {
            name: given[name].requires_grad_() for name in real if name not in self.frozen
        }
        return given

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.leaves = {}
        self.laid_out = self.prepare(self.watch(self.tensors(weights)), training)
        self.module.load_state_dict(self.laid_out)
        self.module.zero_grad()
        for name, parameter in self.module.named_parameters():
            # Autograd then asks the kernel for only some of its gradients.
            parameter.requires_grad_(not self.frozen or self.laid_out[name].requires_grad)
        with torch.set_grad_enabled(training):
            self.outputs = self.call(self.watch(self.tensors(inputs)))
        return {name: to_array(value) for name, value in self.outputs.items()}

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        propagate(self.outputs, self.tensors(upstream))
        # Autograd also takes the parameters' gradients back to the case's layouts.
        propagate(self.laid_out, {k: gradient(v) for k, v in self.module.named_parameters()})
        return {name: to_gradient(gradient(leaf)) for name, leaf in self.leaves.items()}

    def tensors(self, arrays: Tensors) -> Values:
        return {name: to_view(array, self.device) for name, array in arrays.items()}


def propagate(values: Values, seeds: Values) -> None:
    names = [name for name in seeds if values[name].requires_grad]
    torch.autograd.backward([values[name] for name in names], [seeds[name] for name in names])


def gradient(leaf: torch.Tensor) -> torch.Tensor:
    """Autograd gives None for a leaf that no seeded output depends on."""
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
