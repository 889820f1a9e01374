"""What an op supplies so that it runs both as a dynamic graph and as a static program."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeAlias

from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops import OPS
from backproof.ops.declaration import O
from backproof.tensors.arrays import Array, Shape, Tensors

Values: TypeAlias = dict[str, Any]
"""Eager tensors, or the symbolic values of a static program, by name."""


class Module(Generic[O]):
    """Builds and calls Paddle's layers for one node, without reading or writing any values.

    It is made and called in the run's mode, with the run's dtype as Paddle's default.
    """

    old_ir: ClassVar[bool] = False
    """Whether static programs have the op only in the form that came before PIR."""

    def __init__(self, node: Node, weights: Mapping[str, Shape]) -> None:
        self.node = node
        if node.op in OPS:  # A loss has no options.
            self.op: O = op_of(node)
        self.weights: Values = {}
        """The parameter for each weight, or None for an absent bias."""
        self.build(weights)

    def build(self, weights: Mapping[str, Shape]) -> None:
        """Make Paddle's layers, and fill `self.weights`."""

    @property
    def names(self) -> list[str]:
        return [name for name, parameter in self.weights.items() if parameter is not None]

    def differentiable(self, inputs: Tensors) -> list[str]:
        return [name for name in inputs if OPS[self.node.op].inputs[name].differentiable]

    def __call__(self, inputs: Values, training: bool) -> Values:
        raise NotImplementedError

    def parameters(self, training: bool) -> list[Any]:
        """The parameters that a call reads."""
        return [self.weights[name] for name in self.names]

    def to_paddle(self, weights: Tensors) -> list[Array]:
        """A value for each of `parameters`."""
        return [weights[name] for name in self.names]

    def from_paddle(self, gradients: Sequence[Array]) -> Tensors:
        """The inverse of `to_paddle`."""
        return dict(zip(self.names, gradients, strict=True))
