"""Count results by backend and family."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from backproof.reports.account import Standing, standing
from backproof.reports.wording import labels
from backproof.results.case import STATUSES, Result, Status
from backproof.results.run import Report
from backproof.system.text import visible

_GRAVITY: tuple[Standing, ...] = ("blocking", "known", "pass", "unsupported")
_BLOCKING: dict[Status, tuple[str, str]] = {
    "pass": ("unexpected pass", "unexpected passes"),
    "fail": ("failing", "failing"),
    "unsupported": ("unexpectedly unsupported", "unexpectedly unsupported"),
    "error": ("error", "errors"),
    "crash": ("crash", "crashes"),
    "timeout": ("timeout", "timeouts"),
}
"""What one and several results that fail the run are called."""


class Cell(NamedTuple):
    passed: int
    total: int
    standing: Standing
    """The gravest among the results, except that one pass outranks any number unsupported."""
    counts: dict[Standing, list[str]]
    """Such as `2 errors`, for all but the plain passes."""

    @property
    def notes(self) -> list[str]:
        return [note for notes in self.counts.values() for note in notes]


class Row(NamedTuple):
    label: str
    cells: list[Cell | None]
    """One for each family; None where the backend ran no case of it."""


class Scoreboard(NamedTuple):
    families: list[str]
    rows: list[Row]


def scoreboard(reports: Sequence[Report]) -> Scoreboard:
    runs = [cells_by_family(report) for report in reports]
    families = sorted({family for cells in runs for family in cells})
    rows = [
        Row(visible(label), [cells.get(family) for family in families])
        for label, cells in zip(labels(reports), runs, strict=True)
    ]
    return Scoreboard(families, rows)


def cells_by_family(report: Report) -> dict[str, Cell]:
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for result in report.results:
        groups[visible(result.family)].append(result)
    return {family: cell_of(results) for family, results in sorted(groups.items())}


def families_by_gravity(runs: Iterable[Mapping[str, Cell]]) -> list[str]:
    """Those that fail some run, then those with expected failures, then the rest."""
    ranked = (
        (min(_GRAVITY.index(cell.standing), _GRAVITY.index("pass")), family)
        for cells in runs
        for family, cell in cells.items()
    )
    return list(dict.fromkeys(family for _, family in sorted(ranked)))


def cell_of(results: Sequence[Result]) -> Cell:
    standings = Counter(map(standing, results))
    blocking = Counter(result.status for result in results if result.blocks)
    counts: dict[Standing, list[str]] = {
        "blocking": [f"{n} {_BLOCKING[s][n > 1]}" for s in STATUSES if (n := blocking[s])],
        "known": [f"{standings['known']} expected to fail"],
        "unsupported": [f"{standings['unsupported']} unsupported"],
    }
    return Cell(
        passed=sum(result.status == "pass" for result in results),
        total=len(results),
        standing=next(name for name in _GRAVITY if standings[name]),
        counts={name: notes for name, notes in counts.items() if standings[name]},
    )
