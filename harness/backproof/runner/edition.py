"""Decide which edition a run checks, and give the goldens that edition's tolerance rule."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from backproof.store.editions import ELEMENT_SCALES
from backproof.store.suite import Suite
from backproof.tensors.dtypes import PRECISIONS

if TYPE_CHECKING:
    from backproof.model.golden import Golden


def offered_edition(suite: Suite, backends: Iterable[str | None]) -> int:
    """The latest edition that the goldens have, and that any stored responses answer."""
    editions = [suite.editions.latest]
    for prefix, _, folder in (name.partition(":") for name in backends if name):
        if prefix == "results":
            from backproof.exchange.label import read_label

            editions.append(read_label(Path(folder).expanduser()).edition)
    return min(editions)


class JudgedSuite(Suite):
    """The goldens as a run of one edition judges a backend that declares this precision."""

    def __init__(self, suite: Suite, edition: int, *declared: str) -> None:
        """Of several backends, the one with the fewest digits decides."""
        super().__init__(suite.folder)
        self.manifest, self.large = suite.manifest, suite.large
        self.by_element = edition >= ELEMENT_SCALES
        self.precision = max(declared, key=list(PRECISIONS).index) if self.by_element else "float32"

    def load(self, id: str) -> "Golden":
        from backproof.judge.precision import at_precision

        golden = super().load(id)
        if not (self.by_element or golden.recipe):
            golden = replace(golden, element_scales={})
        return at_precision(golden, self.precision)
