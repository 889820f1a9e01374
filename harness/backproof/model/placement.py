"""How a placement divides a tensor among the ranks of a mesh."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from backproof.model.case import Case, Step
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape, Tensors
from backproof.tensors.names import role_of, with_role


def placed(case: Case, step: Step) -> Tensors:
    """The tensors that have a placement: in a case with a mesh, every weight and input."""
    inputs = {name: value for name, value in step.tensors.items() if role_of(name) == "input"}
    return case.weights | inputs if case.mesh else {}


def tied_placements(case: Case) -> dict[str, tuple[str | None, ...]]:
    """A tied weight is the same array as its owner, so it is split as that is."""
    return {
        name: case.placements[tie.weight][:: -1 if tie.transposed else 1]
        for name, tie in case.tied.items()
        if tie.weight in case.placements
    }


def check_placements(case: Case, step: Step) -> None:
    if case.placements and not case.mesh:
        raise InvalidCase("placements need a mesh")
    for name, value in placed(case, step).items():
        splits = case.placements.get(name, (None,) * value.ndim)
        used = [axis for axis in splits if axis is not None]
        if len(splits) != value.ndim or len(used) != len(case.mesh.keys() & used):
            raise InvalidCase(
                f"the placement of {name} needs one entry for each of its {value.ndim} axes: "
                f"null, or one of {list(case.mesh)}, each at most once"
            )


def mapping(case: Case, name: str, ndim: int) -> list[int]:
    """For each axis of a tensor, the number of the mesh axis that splits it, or -1."""
    splits = case.placements.get(name, (None,) * ndim)
    return [-1 if axis is None else list(case.mesh).index(axis) for axis in splits]


def local_shapes(case: Case, name: str, shape: Shape) -> list[Shape]:
    """Each rank's shape. Like `torch.chunk`, fill pieces of ceil(size / ranks) from the front."""
    counts = list(case.mesh.values())

    def length(size: int, axis: int, rank: tuple[int, ...]) -> int:
        if axis < 0:
            return size
        piece = -(-size // counts[axis])
        return max(0, min(piece, size - piece * rank[axis]))

    splits = list(zip(shape, mapping(case, name, len(shape)), strict=True))
    return [
        tuple(length(size, axis, rank) for size, axis in splits)
        for rank in itertools.product(*map(range, counts))
    ]


def placement_tensors(case: Case, step: Step) -> Tensors:
    """The `placement` tensors that a step must report."""
    tensors: Tensors = {}
    for name, value in placed(case, step).items():
        splits = mapping(case, name, value.ndim)
        tensors |= placement_of(name, splits, local_shapes(case, name, value.shape))
    return tensors


def placement_of(name: str, splits: ArrayLike, shapes: ArrayLike) -> Tensors:
    """A tensor's `mapping` and each rank's shape, as a backend yields them."""
    parts = {"mapping": splits, "shapes": shapes}
    return {f"{with_role(name, 'placement')}.{k}": np.array(v, np.int64) for k, v in parts.items()}
