"""The small subset of a golden set that `check --quick` runs."""

import re
from collections.abc import Mapping, Sequence

from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.system.files import read_bytes, write_atomically

NAME = "QUICK.txt"
MAX_BYTES = 16 << 20
AMPLE = 10.0
"""A case is relied on for a fault only if it catches it by this margin, or by half the best."""


def read_quick(suite: Suite) -> dict[str, int]:
    """The subset's cases, each with the edition in which it joined the subset: `id` or `id@3`."""
    path, remedy = suite.folder / NAME, "`backproof audit --update-quick` computes it"
    if not path.exists():
        raise BackproofError(f"{suite.folder} has no quick subset; {remedy}")
    words = read_bytes(path, MAX_BYTES).decode("utf-8-sig", "replace").split()
    listed = {id: edition for id, _, edition in (word.partition("@") for word in words)}
    if unknown := listed.keys() - set(suite.ids):
        raise BackproofError(f"{path} lists {min(unknown)}, which is not there; {remedy}")
    return {id: int(n) if re.fullmatch("[0-9]{1,9}", n) else 1 for id, n in listed.items()}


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

    # Where editions are kept, an earlier one's subset must stay as it is.
    chosen = read_quick(suite) if suite.editions.kept and (suite.folder / NAME).exists() else {}
    extends = bool(chosen)
    while needs := [need for need in needs if need.isdisjoint(chosen)]:
        best = max(ids, key=lambda id: sum(id in need for need in needs) / cost[id] ** 0.5)
        chosen[best] = suite.editions.latest if extends else suite.editions.of(best)
    lines = (f"{id}@{n}\n" if n > 1 else f"{id}\n" for id, n in sorted(chosen.items()))
    write_atomically(suite.folder / NAME, "".join(lines).encode())
    return list(chosen)
