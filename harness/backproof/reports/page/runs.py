"""Each report as the templates sum it up. Findings and reasons get numbers, for links to use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from backproof.reports.scoreboard import Cell, cell_of, cells_by_family
from backproof.reports.wording import labels
from backproof.results.case import Finding, Result
from backproof.results.run import Report, Verdict
from backproof.system.text import visible

_GRAVITY: tuple[Verdict, ...] = ("fails", "none", "conforms")


class Cause(NamedTuple):
    number: int
    finding: Finding
    results: list[Result]
    cell: Cell


class Reason(NamedTuple):
    number: int
    results: int


class Run(NamedTuple):
    report: Report
    label: str
    cells: dict[str, Cell]
    causes: list[Cause]
    reasons: dict[str, Reason]
    """The messages of its unsupported results, the commonest first."""


def runs_of(reports: Sequence[Report]) -> list[Run]:
    """The failed ones first."""
    labelled = zip(reports, labels(reports), strict=True)
    findings, reasons = count(1), count(1)
    return [
        Run(r, visible(label), cells_by_family(r), _causes(r, findings), _reasons(r, reasons))
        for r, label in sorted(labelled, key=lambda pair: _GRAVITY.index(pair[0].verdict))
    ]


def _causes(report: Report, numbers: Iterator[int]) -> list[Cause]:
    """Those that fail the run come before those that the baseline lists."""
    found = [(finding, results) for finding, results in report.by_cause(report.results) if finding]
    found.sort(key=lambda cause: not any(result.blocks for result in cause[1]))
    return [Cause(next(numbers), finding, results, cell_of(results)) for finding, results in found]


def _reasons(report: Report, numbers: Iterator[int]) -> dict[str, Reason]:
    said = Counter(result.message for result in report.results if result.status == "unsupported")
    return {message: Reason(next(numbers), results) for message, results in said.most_common()}
