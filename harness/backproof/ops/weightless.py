"""The small ops without weights that hold a model together."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar

from msgspec import Meta

from backproof.ops.declaration import ANY, SEQUENCE, Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape


class Dropout(Op, frozen=True, kw_only=True):
    """Dropout with a given mask. At inference the mask is ignored.

    y = x * mask / (1 - rate)
    """

    rate: Annotated[float, doc("The share that the mask stands for dropping.", ge=0, lt=1)]
    shared_axes: Annotated[
        tuple[Annotated[int, Meta(ge=0)], ...],
        doc("Axes along which the mask is the same.", range(3)),
    ] = ()

    frequency: ClassVar = 4
    inputs: ClassVar = {
        "x": Tensor(ANY),
        "mask": Tensor(ANY, "mask", note="as `x` but 1 on shared axes"),
    }
    outputs: ClassVar = {"y": Tensor(ANY)}
    may_be_empty: ClassVar = ANY

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        if any(axis >= len(x) for axis in self.shared_axes):
            raise ValueError(f"shared_axes must be below {len(x)}")
        mask = tuple(1 if axis in self.shared_axes else size for axis, size in enumerate(x))
        return Shapes({"x": x, "mask": mask}, {"y": x})


class PositionalEncoding(Op, frozen=True, kw_only=True):
    """Adds the sinusoids of Vaswani et al. (2017).

    y[t, 2i]     = x[t, 2i]     + sin(t / base^(2i / features))
    y[t, 2i + 1] = x[t, 2i + 1] + cos(t / base^(2i / features))
    """

    base: Annotated[float, doc("Sets the longest wavelength.", (10.0, 1000.0, 1e5), gt=0)] = 10000.0

    inputs: ClassVar = {"x": Tensor(SEQUENCE)}
    outputs: ClassVar = {"y": Tensor(SEQUENCE)}
    may_be_empty: ClassVar = ("batch", "time")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x", 3)
        return Shapes({"x": x}, {"y": x})


class Add(Op, frozen=True):
    """A residual sum.

    y = x + other
    """

    frequency: ClassVar = 6
    inputs: ClassVar = {"x": Tensor(ANY), "other": Tensor(ANY)}
    outputs: ClassVar = {"y": Tensor(ANY)}
    may_be_empty: ClassVar = ANY

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        return Shapes({"x": x, "other": x}, {"y": x})


class Concat(Op, frozen=True):
    """Joins `x` and then `other` on the last axis."""

    inputs: ClassVar = {"x": Tensor(("...", "features")), "other": Tensor(("...", "others"))}
    outputs: ClassVar = {"y": Tensor(("...", "features + others"))}
    may_be_empty: ClassVar = ("...", "features", "others")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x, others = shape_of(given, "x"), shape_of(given, "other")[-1]
        return Shapes({"x": x, "other": (*x[:-1], others)}, {"y": (*x[:-1], x[-1] + others)})


class Reshape(Op, frozen=True, kw_only=True):
    """The same elements, in row-major order, in another shape."""

    shape: Annotated[
        tuple[Annotated[int, Meta(gt=0)], ...], doc("The whole new shape.", min_length=1)
    ]

    inputs: ClassVar = {"x": Tensor(ANY)}
    outputs: ClassVar = {"y": Tensor(ANY, note="as `shape`")}

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        if math.prod(x) != math.prod(self.shape):
            raise ValueError(f"{list(x)} cannot be reshaped to {list(self.shape)}")
        return Shapes({"x": x}, {"y": self.shape})

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        return {"...": self.shape[::-1]}
