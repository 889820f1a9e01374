"""Choose the cases of a run: by globs, by the quick subset and by edition."""

from collections.abc import Iterable
from typing import NamedTuple

from backproof.store.quick import read_quick
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError


class Selection(NamedTuple):
    ids: list[str]
    edition: int
    left_out: int
    """How many more the latest edition would give."""


def select_cases(
    suite: Suite,
    globs: Iterable[str],
    *,
    quick: bool = False,
    large: bool = False,
    edition: int | None = None,
) -> Selection:
    latest = suite.editions.latest
    if edition and edition > latest:
        raise BackproofError(
            f"these goldens have no edition {edition}, only {latest}. Upgrade them."
        )
    edition = edition or latest
    joined = read_quick(suite) if quick else {id: suite.editions.of(id) for id in suite.ids}
    joined |= {id: suite.editions.of(id) for id in suite.large.ids}
    if not (matched := [id for id in suite.select(globs, large=large) if id in joined]):
        raise BackproofError("none of these cases is in the quick subset")
    ids = [id for id in matched if joined[id] <= edition]
    no_large = suite.large.members.isdisjoint(ids) and not suite.large.members.isdisjoint(matched)
    if no_large or not ids:
        raise BackproofError(
            f"none of these {'large ' * no_large}cases is in edition {edition}, which the baseline "
            "or the responses are of. Run --update-baseline on all cases, or export the requests "
            "again."
        )
    return Selection(ids, edition, len(matched) - len(ids))
