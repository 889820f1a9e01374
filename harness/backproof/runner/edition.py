"""Decide which edition a run checks."""

from collections.abc import Iterable
from pathlib import Path

from backproof.store.suite import Suite


def offered_edition(suite: Suite, backends: Iterable[str | None]) -> int:
    """The latest edition that the goldens have, and that any stored responses answer."""
    editions = [suite.editions.latest]
    for prefix, _, folder in (name.partition(":") for name in backends if name):
        if prefix == "results":
            from backproof.exchange.label import read_label

            editions.append(read_label(Path(folder).expanduser()).edition)
    return min(editions)
