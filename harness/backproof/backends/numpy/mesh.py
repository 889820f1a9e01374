"""A simulated process mesh: which piece of a tensor each rank holds."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from backproof.model.case import Case
from backproof.model.placement import tied_placements
from backproof.tensors.arrays import Array, Shape, Tensors

Rank: TypeAlias = Mapping[str, int]
"""A position on each mesh axis."""
Splits: TypeAlias = Sequence[str | None]
"""For each axis of a tensor, the mesh axis that splits it."""


class Mesh:
    def __init__(self, case: Case) -> None:
        self.sizes = case.mesh
        self.placements: dict[str, Splits] = {**case.placements, **tied_placements(case)}
        """Layers add their outputs, so that a placement flows through the graph."""

    def splits(self, name: str, ndim: int) -> Splits:
        return self.placements.get(name, [None] * ndim)

    def ranks(self, axes: Iterable[str | None]) -> Iterator[Rank]:
        """The ranks that differ on these axes. Any other rank repeats the work of one of them."""
        used = [axis for axis in self.sizes if axis in set(axes)]
        for position in itertools.product(*(range(self.sizes[axis]) for axis in used)):
            yield dict(zip(used, position, strict=True))

    def piece(self, rank: Rank, splits: Splits, shape: Shape) -> tuple[slice, ...]:
        pieces = []
        for axis, size in zip(splits, shape, strict=True):
            length = size if axis is None else math.ceil(size / self.sizes[axis])
            start = 0 if axis is None else rank[axis] * length
            pieces.append(slice(start, start + length))
        return tuple(pieces)

    def describe(self, name: str, value: Array) -> Tensors:
        """The mapping of a tensor, and the shape of each rank's piece."""
        splits, axes = self.splits(name, value.ndim), list(self.sizes)
        local = [value[self.piece(rank, splits, value.shape)] for rank in self.ranks(axes)]
        return {
            "mapping": np.array([-1 if axis is None else axes.index(axis) for axis in splits]),
            "shapes": np.array([piece.shape for piece in local]),
        }
