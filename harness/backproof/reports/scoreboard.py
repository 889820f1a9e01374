"""Count results by backend and family."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from backproof.reports.account import Standing, standing
from backproof.reports.wording import labels
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.system.text import visible


class Cell(NamedTuple):
    passed: int
    total: int
    standing: Standing
    """The gravest among the results, except that one pass outranks any number unsupported."""
    notes: list[str]


class Row(NamedTuple):
    label: str
    cells: list[Cell | None]
    """One for each family; None where the backend ran no case of it."""


class Scoreboard(NamedTuple):
    families: list[str]
    rows: list[Row]


def scoreboard(reports: Sequence[Report]) -> Scoreboard:
    groups: defaultdict[tuple[int, str], list[Result]] = defaultdict(list)
    for number, report in enumerate(reports):
        for result in report.results:
            groups[number, visible(result.family)].append(result)
    families = sorted({family for _, family in groups})
    rows = [
        Row(visible(label), [_cell(groups[number, family]) for family in families])
        for number, label in enumerate(labels(reports))
    ]
    return Scoreboard(families, rows)


def _cell(results: Sequence[Result]) -> Cell | None:
    if not results:
        return None
    counts = Counter(map(standing, results))
    gravity: tuple[Standing, ...] = ("blocking", "known", "pass", "unsupported")
    words: dict[Standing, str] = {
        "blocking": "unexpected" if any(result.gate for result in results) else "failing",
        "known": "expected to fail",
        "unsupported": "unsupported",
    }
    return Cell(
        passed=sum(result.status == "pass" for result in results),
        total=len(results),
        standing=next(name for name in gravity if counts[name]),
        notes=[f"{counts[name]} {word}" for name, word in words.items() if counts[name]],
    )
