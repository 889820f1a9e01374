"""All that one run found out."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from backproof.results.case import STATUSES, Finding, Result
from backproof.results.coverage import Coverage
from backproof.results.tolerance import STANDARD, Tolerance

if TYPE_CHECKING:
    from backproof.results.reach import Reach

Verdict = Literal["conforms", "fails", "none"]
EXIT_CODES: dict[Verdict, int] = {"conforms": 0, "fails": 1, "none": 2}


def tally(results: Iterable[Result]) -> dict[str, int]:
    counts = Counter(result.status for result in results)
    return {status: counts[status] for status in STATUSES}


class Shard(Struct, frozen=True):
    index: int
    count: int
    of: str
    """A digest of the cases and dtypes that were divided, to tell one split from another."""
    cases: int = 0
    dtypes: tuple[str, ...] = ()
    borrowed: tuple[str, str] | None = None
    """If this part compared nothing: a case and dtype of another part that the backend can run."""


class Search(Struct, frozen=True, kw_only=True):
    """How `explore` came by its cases. The results are the draws that it kept."""

    seed: int
    cases: int
    """How many were asked for."""
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    redrawn: dict[str, int] = {}
    """How many draws were put aside, by the reason."""
    cut_short: str = ""
    """Why there are fewer results than were asked for, or some failures are not shrunk."""


class Report(Struct, frozen=True, kw_only=True, dict=True):
    backend: str
    scope: Literal["training", "forward", "placement"]
    version: str = ""
    options: dict[str, str] = {}
    matmul_precision: str = "float32"
    """The precision at which products in float32 were judged."""
    declared_precision: str = "float32"
    """The one that the backend declares, which an early edition does not honour."""
    tolerance: Tolerance = STANDARD
    goldens: str | None = None
    """The folder, if it is not the built-in one."""
    against: str | None = None
    """The backend whose results stood in for the goldens' values."""
    timeout: float | None = None
    """The limit for a case, if it is not the default."""
    edition: int = 1
    left_out: int = 0
    """How many of the selected cases are of a later edition, and were not run."""
    shards: tuple[Shard, ...] = ()
    baseline: str | None = None
    problems: list[str] = []
    """What fails the gate apart from any result: dead entries, a narrowed scope."""
    incomplete: str = ""
    """Why the run ended early, if it did."""
    ops: tuple[str, ...] = ()
    """The ops, optimizers and losses that the backend names. It also has any that it ran."""
    coverage: Coverage | None = None
    search: Search | None = None
    findings: list[Finding] = []
    results: list[Result]

    @cached_property
    def finding_of(self) -> dict[tuple[str, str], Finding]:
        return {key: finding for finding in self.findings for key in finding.results}

    @cached_property
    def reach(self) -> "Reach":
        from backproof.results.reach import reach_of  # which needs NumPy

        return reach_of(self.results, self.ops, self.scope)

    def by_cause(self, results: Iterable[Result]) -> list[tuple[Finding | None, list[Result]]]:
        """Group results by their findings, in those findings' order, and others by their reason."""
        left = {result.key: result for result in results}
        groups: list[tuple[Finding | None, list[Result]]] = [
            (finding, [left.pop(key) for key in finding.results if key in left])
            for finding in self.findings
        ]
        alike: dict[object, list[Result]] = {}
        for result in left.values():
            alike.setdefault((result.status, result.reason or result.key), []).append(result)
        groups += [(None, group) for group in alike.values()]
        return [(finding, group) for finding, group in groups if group]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.blocks]

    @property
    def compared(self) -> bool:
        return any(r.compared for r in self.results) or any(s.borrowed for s in self.shards)

    @property
    def verdict(self) -> Verdict:
        if self.incomplete:
            return "none"
        if self.failures or self.problems:
            return "fails"
        return "conforms" if self.compared else "none"


def overall(reports: Iterable[Report]) -> Verdict:
    """A failure outranks a missing verdict, which outranks conformance."""
    verdicts = {report.verdict for report in reports}
    return "fails" if "fails" in verdicts else "none" if "none" in verdicts else "conforms"
