"""What an op supplies so that it runs both as a dynamic graph and as a static program."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from backproof.model.spec import Node
from backproof.tensors.arrays import Array, Shape, Tensors, is_integer

Values: TypeAlias = dict[str, Any]
"""Eager tensors, or the symbolic values of a static program, by name."""


class Module:
    """Builds and calls Paddle's layers for one node, without reading or writing any values.

    It is made and called in the run's mode, with the run's dtype as Paddle's default.
    """

    constants: ClassVar[tuple[str, ...]] = ()
    """The floating-point inputs that have no gradient."""
    old_ir: ClassVar[bool] = False
    """Whether static programs have the op only in the form that came before PIR."""

    def __init__(self, node: Node, weights: Mapping[str, Shape]) -> None:
        self.node = node
        self.options = node.options
        self.weights: Values = {}
        """The parameter for each weight, or None for an absent bias."""

    @property
    def names(self) -> list[str]:
        return [name for name, parameter in self.weights.items() if parameter is not None]

    def differentiable(self, inputs: Tensors) -> list[str]:
        return [k for k, v in inputs.items() if not (is_integer(v) or k in self.constants)]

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
