"""A node that is compiled by itself, or traced into a larger program."""

from collections.abc import Callable
from typing import Any, TypeAlias

from backproof.backends.jax.passes import Passes
from backproof.interface.op_backend import Layer
from backproof.model.spec import Node
from backproof.ops import OPS
from backproof.ops.declaration import Op, declared
from backproof.tensors.arrays import Tensors

Apply: TypeAlias = Callable[..., Any]
"""Takes the op's options, then its inputs and weights as keywords, and returns `y`."""


class JaxLayer(Layer):
    def __init__(self, node: Node, dtype: str, effort: str) -> None:
        super().__init__(node, dtype)
        self.effort = effort

    def trace(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        """`forward` inside the caller's `jax.jit`, which also takes the derivative."""
        raise NotImplementedError


class Applied(JaxLayer):
    """An op that is one function with one output."""

    def __init__(self, apply: Apply, node: Node, dtype: str, effort: str) -> None:
        super().__init__(node, dtype, effort)
        self.settings = (apply, declared(OPS, node.op, node.options))

    def trace(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return _outputs(self.settings, *self._split(inputs, weights, training))

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        real, fixed = self._split(inputs, weights, training)
        self.passes = Passes(self.effort, _outputs, self.settings, real, fixed)
        return self.passes.outputs

    def backward(self, upstream: Tensors) -> Tensors:
        gradients: Tensors = self.passes.backward(upstream)
        return gradients

    def _split(self, inputs: Tensors, weights: Tensors, training: bool) -> tuple[Tensors, Tensors]:
        """The tensors with a gradient, and those without. Inference leaves masks out."""
        real, fixed = dict(weights), {}
        for name, value in inputs.items():
            kind = OPS[self.node.op].inputs[name].kind
            if kind == "real":
                real[name] = value
            elif training or kind != "mask":
                fixed[name] = value
        return real, fixed


def _outputs(settings: tuple[Apply, Op], real: Tensors, fixed: Tensors) -> Tensors:
    apply, op = settings
    return {"y": apply(op, **real, **fixed)}
