"""What an op supplies so that it runs both as a dynamic graph and as a static program."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from backproof.arrays import Array, Shape, Tensors
from backproof.model.spec import Node

Values: TypeAlias = dict[str, Any]
"""Eager tensors, or the symbolic values of a static program, by name."""


class Module:
    """Builds and calls Paddle's layers for one node, without reading or writing any values.

    It is made and called in the run's mode, with the run's dtype as Paddle's default.
    """

    constants: ClassVar[tuple[str, ...]] = ()
    """The inputs that have no gradient."""

    def __init__(self, node: Node, weights: Mapping[str, Shape]) -> None:
        self.node = node
        self.options = node.options

    def __call__(self, inputs: Values, training: bool) -> Values:
        raise NotImplementedError

    def parameters(self, training: bool) -> list[Any]:
        """The parameters that a call reads."""
        return []

    def to_paddle(self, weights: Tensors) -> list[Array]:
        """A value for each of `parameters`."""
        return []

    def from_paddle(self, gradients: Sequence[Array]) -> Tensors:
        """The inverse of `to_paddle`."""
        return {}
