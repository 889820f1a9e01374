"""One rank's view of a case's mesh: its DTensors, and what it holds of each."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard, distribute_tensor

from backproof.backends.torch.sites import Site
from backproof.backends.torch.tensors import to_array, to_tensor
from backproof.model.case import Case
from backproof.model.placement import tied_placements
from backproof.tensors.arrays import Array, Shape


class Piece(NamedTuple):
    """What a rank holds of a tensor, by the axes that the tensor has in the case."""

    mapping: list[int]
    shape: Shape


class Mesh(Site):
    def __init__(self, case: Case, ranks: DeviceMesh) -> None:
        super().__init__(torch.device("cpu"))
        self.case, self.ranks = case, ranks
        self.placements = case.placements | tied_placements(case)
        self.outputs: dict[str, DTensor] = {}
        """Each node's latest outputs, placed as DTensor's propagation left them."""
        self.held: dict[str, tuple[DTensor, Sequence[int | None]]] = {}

    def put(self, array: Array, name: str, axes: Sequence[int | None] = ()) -> DTensor:
        """Split an array like the case's tensor `name`. `axes` is as in a `Layout`."""
        axes = axes or range(array.ndim)
        if name in self.outputs:
            like = self.outputs[name].placements
            placements = [Replicate() if each.is_partial() else each for each in like]
        else:
            splits = self.placements.get(name, ())
            placements = [
                Shard(axes.index(splits.index(axis))) if axis in splits else Replicate()
                for axis in self.case.mesh
            ]
        tensor = distribute_tensor(to_tensor(array, self.device).clone(), self.ranks, placements)
        self.held[name] = tensor, axes
        return tensor

    def get(self, tensor: DTensor) -> Array:
        return to_array(tensor.detach().full_tensor())

    def piece(self, name: str) -> Piece:
        tensor, axes = self.held[name]
        split = {each.dim: axis for axis, each in enumerate(tensor.placements) if each.is_shard()}
        dims = [axes.index(axis) for axis in sorted(axis for axis in axes if axis is not None)]
        local = tensor.to_local().shape
        return Piece([split.get(dim, -1) for dim in dims], tuple(local[dim] for dim in dims))
