"""The same layers as one autograd graph, where they share memory and strides as in a real model."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from backproof.backends.torch.gradients import gradients
from backproof.backends.torch.layer import TorchLayer, Values
from backproof.backends.torch.tensors import to_array, to_gradient, to_view
from backproof.interface.autograd import AutogradBackend
from backproof.interface.updater import Updater
from backproof.model.spec import Node, Optimizer
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.strides import laid_out

if TYPE_CHECKING:
    from backproof.backends.torch.backend import TorchBackend


class GraphRun(AutogradBackend):
    """One case of a `TorchBackend`."""

    def __init__(self, backend: "TorchBackend", dtype: str) -> None:
        self.backend, self.dtype, self.scope = backend, dtype, backend.scope
        self.ops = dict.fromkeys(backend.ops, self._apply)
        self.losses = backend.losses
        self.layers: dict[str, TorchLayer] = {}

    def _apply(self, node: Node, training: bool, **tensors: torch.Tensor) -> Values:
        if node.name not in self.layers:
            self.layers[node.name] = self.backend.make_layer(node, self.dtype)
        layer = self.layers[node.name]
        weights = {k: tensors.pop(k) for k in list(tensors) if k not in layer.op.inputs}
        return layer.call_with(layer.prepare(weights, training), tensors)

    def to_native(self, array: Array) -> torch.Tensor:
        return to_view(array, self.backend.device)

    def to_numpy(self, tensor: torch.Tensor) -> Array:
        return to_array(tensor.to_dense())

    def lay_out(self, tensor: torch.Tensor, layout: Any, gradient_layout: Any) -> torch.Tensor:
        return _LaidOut.apply(tensor, layout, gradient_layout)

    def vjp(
        self, function: Callable[[Values], Values], primals: Values, upstream: Values
    ) -> tuple[Values, Values]:
        leaves = {name: value.detach().requires_grad_() for name, value in primals.items()}
        outputs = function(leaves)
        names = [name for name in upstream if outputs[name].requires_grad]
        seeded, seeds = [outputs[name] for name in names], [upstream[name] for name in names]
        found = gradients(seeded, leaves, seeds)
        return {name: value.detach() for name, value in outputs.items()}, found

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return _OnTensors(self, self.backend.make_updater(optimizer, _each(to_array, state)))


class _LaidOut(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, layout: Any, gradient_layout: Any) -> Any:
        context.layout = gradient_layout
        return _in_layout(tensor, layout)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return _in_layout(gradient, context.layout), None, None


def _in_layout(tensor: torch.Tensor, layout: Any) -> torch.Tensor:
    return to_view(laid_out(to_array(tensor), layout), tensor.device) if layout else tensor


class _OnTensors(Updater):
    """The optimizer is no part of the graph, so it stays the one that takes arrays."""

    def __init__(self, run: GraphRun, updater: Updater) -> None:
        self.run, self.updater = run, updater

    def step(self, gradients: Mapping[str, Any], learning_rate: float) -> dict[str, Tensors]:
        state = self.updater.step({k: to_gradient(v) for k, v in gradients.items()}, learning_rate)
        return _each(self.run.to_native, state)


def _each(convert: Callable[[Any], Any], state: dict[str, Tensors]) -> dict[str, Tensors]:
    return {name: {k: convert(v) for k, v in parts.items()} for name, parts in state.items()}
