"""The ops that pick or reorder elements, for which most frameworks return a view."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from msgspec import Meta

from backproof.ops.declaration import ANY, Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape


class Slice(Op, frozen=True, kw_only=True):
    """Python's slice along one axis. Negative numbers count from the end, and bounds are clipped.

    y = x[start:stop:step]
    """

    axis: Annotated[int, doc("The axis that is sliced.")] = -1
    start: Annotated[int | None, doc("The first position taken.")] = None
    stop: Annotated[int | None, doc("The position at which to stop, which is not taken.")] = None
    step: Annotated[int, doc("A negative one goes backwards.")] = 1

    frequency: ClassVar = 3
    inputs: ClassVar = {"x": Tensor(ANY)}
    outputs: ClassVar = {"y": Tensor(ANY, note="as `x` but on the sliced axis")}
    may_be_empty: ClassVar = ANY

    def __post_init__(self) -> None:
        if not self.step:
            raise ValueError("the step cannot be 0")

    def index(self, rank: int) -> tuple[slice, ...]:
        return *[slice(None)] * (self.axis % rank), slice(self.start, self.stop, self.step)

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        if not -len(x) <= self.axis < len(x):
            raise ValueError(f"x has shape {list(x)}, and so no axis {self.axis}")
        y = list(x)
        y[self.axis] = len(range(x[self.axis])[self.start : self.stop : self.step])
        if x[self.axis] and not y[self.axis]:
            raise ValueError(f"the slice takes none of the {x[self.axis]} positions")
        return Shapes({"x": x}, {"y": tuple(y)})


class Transpose(Op, frozen=True, kw_only=True):
    """Reorders the axes: axis `i` of `y` is axis `permutation[i]` of `x`."""

    permutation: Annotated[
        tuple[Annotated[int, Meta(ge=0)], ...],
        doc("Each axis of `x` once.", range(4), min_length=1),
    ]

    frequency: ClassVar = 10
    inputs: ClassVar = {"x": Tensor(ANY)}
    outputs: ClassVar = {"y": Tensor(ANY, note="as `x`, permuted")}
    may_be_empty: ClassVar = ANY

    def __post_init__(self) -> None:
        if sorted(self.permutation) != list(range(len(self.permutation))):
            raise ValueError(f"permutation must hold 0 to {len(self.permutation) - 1}, once each")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x", len(self.permutation))
        return Shapes({"x": x}, {"y": tuple(x[axis] for axis in self.permutation)})

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        return {"...": source.axes((1,) * len(self.permutation))}
