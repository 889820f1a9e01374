"""How large a case may be. docs/limits.md states these limits with all the others."""

import math
from collections.abc import Iterable

from backproof.model.case import Case
from backproof.model.spec import Spec
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape

MAX_STEPS = 100_000
MAX_NODES = 1_000
MAX_AXES = 16
MAX_RANKS = 4096
MAX_INTEGER = 2**31 - 1
MAX_PARTS = 1_000_000
MAX_TENSOR = 1 << 28
MAX_STEP = 1 << 30


def at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        amount = f"{count:,}" if count < 10**18 else "over 10^18"
        raise InvalidCase(f"it has {amount} {what}, and the limit is {limit:,}")


def check_spec(spec: Spec) -> None:
    """Comes before any shape is derived, since even multiplying huge integers takes long."""
    at_most(MAX_STEPS, len(spec.steps), "steps")
    at_most(MAX_NODES, len(spec.nodes), "nodes")
    at_most(MAX_AXES, len(spec.mesh), "mesh axes")
    if min(spec.mesh.values(), default=1) < 1 or math.prod(spec.mesh.values()) > MAX_RANKS:
        raise InvalidCase(f"the mesh must have from 1 to {MAX_RANKS} ranks")
    for node in spec.nodes:
        for name, value in node.options.items():
            if not _is_small(value, depth=2):
                raise InvalidCase(
                    f"the option {name} of node {node.name} is past the limit: integers up to "
                    f"{MAX_INTEGER:,}, in lists of up to {MAX_AXES} entries, two lists deep"
                )


def _is_small(value: object, depth: int) -> bool:
    if isinstance(value, list | tuple):
        return depth > 0 and len(value) <= MAX_AXES and all(_is_small(v, depth - 1) for v in value)
    return not isinstance(value, int) or abs(value) <= MAX_INTEGER


def check_parts(case: Case) -> None:
    """A weight or a node is stored once, but planned for every step and rank."""
    parts = (len(case.nodes) + len(case.initial)) * len(case.steps)
    parts += sum(len(step.tensors) for step in case.steps)
    ranks = math.prod(case.mesh.values())
    at_most(MAX_PARTS, parts * ranks, "nodes and given tensors over all steps and ranks")


def count_elements(shapes: Iterable[tuple[str, Shape]]) -> int:
    """Add up the tensors of a step, refusing one that is too large."""
    total = 0
    for name, shape in shapes:
        total += (size := math.prod(shape))
        if size > MAX_TENSOR or len(shape) > MAX_AXES:
            at_most(MAX_AXES, len(shape), f"axes in {name}")
            at_most(MAX_TENSOR, size, f"elements in {name}")
    at_most(MAX_STEP, total, "elements in one step")
    return total
