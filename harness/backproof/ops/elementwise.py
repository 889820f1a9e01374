"""The arithmetic that other layers are composed of."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import numpy as np

from backproof.ops.declaration import ANY, Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape

POSITIVE = (0.25, 2.0)
POWERS = (-3.0, -2.0, -1.0, -0.5, 0.5, 1.0, 1.5, 2.5, 3.0, 4.0, 7.0)


class Unary(Op, frozen=True, kw_only=True):
    """A function of each element. `rsqrt` is `1 / sqrt(x)`.

    y = function(x)
    y = x^exponent        for power
    """

    function: Annotated[
        Literal[
            "negate",
            "abs",
            "reciprocal",
            "sqrt",
            "rsqrt",
            "power",
            "exp",
            "log",
            "sin",
            "cos",
            "tan",
        ],
        doc("Applied to each element."),
    ]
    exponent: Annotated[
        float, doc("Of `power`; not 0. A whole one allows a negative `x`.", POWERS)
    ] = 2.0
    slope_at_zero: Annotated[
        Literal["zero", "right"] | None,
        doc(
            "Of `abs`: zero in PyTorch and TensorFlow, and the right side's in JAX. Null is for "
            "cases with no argument at 0."
        ),
    ] = None

    frequency: ClassVar = 5
    inputs: ClassVar = {"x": Tensor(ANY)}
    outputs: ClassVar = {"y": Tensor(ANY)}
    may_be_empty: ClassVar = ANY

    def __post_init__(self) -> None:
        if self.exponent != 2 and self.function != "power":
            raise ValueError("only power takes an exponent")
        if self.slope_at_zero and self.function != "abs":
            raise ValueError("only abs takes slope_at_zero")
        if not self.exponent:
            raise ValueError("the exponent 0 gives a constant, which has no gradient to check")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        return Shapes({"x": x}, {"y": x})

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        positive = self.function in ("reciprocal", "sqrt", "rsqrt", "log")
        return {"x": POSITIVE} if positive or self.exponent < 0 or self.exponent % 1 else {}


class Binary(Op, frozen=True, kw_only=True):
    """Arithmetic on two tensors, which are broadcast as in NumPy. Either may have no axes.

        y = x + other, x - other, x * other, x / other or x^other

    The base of a power is not negative. Where it is 0, the exponent's gradient is 0.
    Frameworks differ on the gradient of `0^0`, so no shipped case has it.
    """

    function: Annotated[
        Literal["add", "subtract", "multiply", "divide", "power"], doc("Applied to each pair.")
    ]

    frequency: ClassVar = 8
    inputs: ClassVar = dict.fromkeys(("x", "other"), Tensor(ANY, broadcasts=True))
    outputs: ClassVar = {"y": Tensor(ANY)}
    may_be_empty: ClassVar = ANY

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x, other = _any_rank(given, "x"), _any_rank(given, "other")
        return Shapes({"x": x, "other": other}, {"y": _broadcast(x, other, "the shapes")})

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        return {"divide": {"other": POSITIVE}, "power": {"x": POSITIVE}}.get(self.function, {})


class Matmul(Op, frozen=True):
    """A product of matrices. The leading axes of the two inputs are broadcast as in NumPy.

    y = x @ other
    """

    frequency: ClassVar = 3
    inputs: ClassVar = {
        "x": Tensor(("...", "rows", "inner"), broadcasts=True),
        "other": Tensor(("...", "inner", "columns"), broadcasts=True),
    }
    outputs: ClassVar = {"y": Tensor(("...", "rows", "columns"))}
    multiplies: ClassVar = True
    may_be_empty: ClassVar = ("...", "rows", "inner", "columns")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x, other = shape_of(given, "x"), shape_of(given, "other")
        if min(len(x), len(other)) < 2 or x[-1] != other[-2]:
            raise ValueError(f"{list(x)} and {list(other)} are not matrices that can be multiplied")
        batch = _broadcast(x[:-2], other[:-2], "the leading axes")
        return Shapes({"x": x, "other": other}, {"y": (*batch, x[-2], other[-1])})

    def workspace(self, shapes: Shapes) -> Shape:
        """An input's gradient before it is summed over the axes that it was broadcast along."""
        *batch, rows, columns = shapes.outputs["y"]
        return *batch, max(rows, columns), shapes.inputs["x"][-1]


class Reduce(Op, frozen=True, kw_only=True):
    """The sum, mean or maximum over some axes."""

    function: Annotated[Literal["sum", "mean", "max"], doc("Taken over the reduced axes.")]
    reduced_axes: Annotated[
        tuple[int, ...], doc("Negative ones count from the end. An empty list means all.")
    ] = ()
    keepdims: Annotated[bool, doc("The reduced axes stay, with the size 1.")] = False
    ties: Annotated[
        Literal["shared", "first"],
        doc(
            "Equal maxima share the gradient evenly, as in JAX, TensorFlow and `torch.amax`; or "
            "the first in row-major order takes it, as in `torch.max` along an axis."
        ),
    ] = "shared"

    frequency: ClassVar = 4
    inputs: ClassVar = {"x": Tensor(ANY, exact=True)}
    outputs: ClassVar = {"y": Tensor(ANY, note="as `x`, less the reduced axes")}
    may_be_empty: ClassVar = ANY

    def __post_init__(self) -> None:
        if self.ties != "shared" and self.function != "max":
            raise ValueError("only max has ties")

    def over(self, rank: int) -> tuple[int, ...]:
        """The reduced axes, counted from the front and in order."""
        return tuple(sorted(axis % rank for axis in self.reduced_axes or range(rank)))

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        over = self.over(len(x))
        if len(set(over)) < len(over) or not all(-len(x) <= a < len(x) for a in self.reduced_axes):
            raise ValueError(f"reduced_axes must be different axes of x, of shape {list(x)}")
        if self.function != "sum" and not all(x[axis] for axis in over):
            raise ValueError(f"there is no {self.function} over an empty axis")
        kept = (axis for axis in range(len(x)) if self.keepdims or axis not in over)
        return Shapes({"x": x}, {"y": tuple(1 if axis in over else x[axis] for axis in kept)})

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        least = max((max(axis + 1, -axis) for axis in self.reduced_axes), default=1)
        return {"...": source.axes((1,) * source.rank(least, max(least, 4)))}


def _any_rank(given: Mapping[str, Shape], name: str) -> Shape:
    return () if given.get(name) == () else shape_of(given, name)


def _broadcast(x: Shape, other: Shape, what: str) -> Shape:
    try:
        return np.broadcast_shapes(x, other)
    except ValueError:
        raise ValueError(f"{what} {list(x)} and {list(other)} cannot be broadcast") from None
