"""Read the next golden while the backend works on this one; each takes about as long."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

from backproof.errors import BackproofError
from backproof.store.suite import Suite

if TYPE_CHECKING:
    from backproof.model.golden import Golden

SMALL = 1 << 22
"""A larger file waits for its turn, so that two are never in memory together."""


class ReadAhead:
    def __init__(self, suite: Suite, order: Sequence[str]) -> None:
        self._suite, self._following = suite, dict(pairwise(order))
        self._ready: dict[str, Golden] = {}

    def load(self, id: str) -> Golden:
        return self._ready.pop(id, None) or self._suite.load(id)

    def after(self, id: str) -> None:
        """A file that cannot be read is reported when its turn comes."""
        if following := self._following.pop(id, None):
            with suppress(BackproofError, OSError):
                if self._suite.path(following).stat().st_size < SMALL:
                    self._ready[following] = self._suite.load(following)
