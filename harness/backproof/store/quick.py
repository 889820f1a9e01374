"""The small subset of a golden set that `check --quick` runs."""

from collections.abc import Mapping, Sequence

from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.system.files import read_bytes, write_atomically

NAME = "QUICK.txt"
MAX_BYTES = 16 << 20
AMPLE = 10.0
"""A case is relied on for a fault only if it catches it by this margin, or by half the best."""


def read_quick(suite: Suite, ids: Sequence[str]) -> list[str]:
    """Those of `ids` that are in the subset."""
    path, remedy = suite.folder / NAME, "`backproof audit --update-quick` computes it"
    if not path.exists():
        raise BackproofError(f"{suite.folder} has no quick subset; {remedy}")
    listed = set(read_bytes(path, MAX_BYTES).decode("utf-8-sig", "replace").split())
    if unknown := listed - set(suite.ids):
        raise BackproofError(f"{path} lists {min(unknown)}, which is not there; {remedy}")
    if not (chosen := [id for id in ids if id in listed]):
        raise BackproofError("none of these cases is in the quick subset")
    return chosen


def write_quick(
    suite: Suite, ids: Sequence[str], catches: Sequence[Mapping[str, float]]
) -> list[str]:
    """Choose greedily: cases that catch every caught fault, and run every op, optimizer and loss.

    `catches` gives, for each fault, the margin of each case that catches it.
    """
    from backproof.model.traits import subjects

    needs = [
        {id for id, margin in margins.items() if margin >= min(AMPLE, max(margins.values()) / 2)}
        for margins in catches
        if margins
    ]
    users: dict[str, set[str]] = {}
    cost = {}
    for id in ids:
        case = suite.load(id).case
        cost[id] = suite.path(id).stat().st_size + 1000 * len(case.steps)
        for subject in subjects(case):
            users.setdefault(subject, set()).add(id)
    needs += users.values()

    chosen = []
    while needs:
        chosen.append(max(ids, key=lambda id: sum(id in need for need in needs) / cost[id] ** 0.5))
        needs = [need for need in needs if chosen[-1] not in need]
    write_atomically(suite.folder / NAME, "".join(f"{id}\n" for id in sorted(chosen)).encode())
    return chosen
