"""Reports as Markdown for a GitHub job summary.

Foreign text is always set as code: elsewhere GitHub links addresses and @names, escaped or not.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from backproof.reports.account import Standing, account, outcome, standing
from backproof.reports.coverage import coverage_sections
from backproof.reports.scoreboard import Cell, scoreboard
from backproof.reports.wording import conclusion, others, title
from backproof.results.case import Result
from backproof.results.run import Report, Verdict
from backproof.system.text import shortened, visible

# GitHub drops a summary of over 1 MiB whole, and a step may write other things to it.
LISTED_BYTES = 400_000
MAX_LISTED = 50
MAX_FAMILIES = 40
MAX_CHARACTERS = 2000
MAX_CELL_CHARACTERS = 200

_VERDICTS: dict[Verdict, str] = {"conforms": "✅", "fails": "❌", "none": "⚠️"}
_MARKS: dict[Standing, str] = {"blocking": "❌", "known": "🟡", "unsupported": "⚪", "pass": "✅"}


def to_markdown(reports: Sequence[Report]) -> str:
    blocks = ["# backproof"]
    blocks += [f"{_VERDICTS[report.verdict]} {_span(conclusion(report))}" for report in reports]
    blocks += _scoreboard(reports)
    for report in reports:
        blocks += _section(report, LISTED_BYTES // len(reports))
    return "\n\n".join(blocks) + "\n"


def _scoreboard(reports: Sequence[Report]) -> Iterator[str]:
    families, rows = scoreboard(reports)
    if not families:
        return
    shown = families[:MAX_FAMILIES]
    lines = [["Passed", *map(_cell_span, shown)], [":--"] * (len(shown) + 1)]
    lines += [[_cell_span(label), *map(_score, cells[:MAX_FAMILIES])] for label, cells in rows]
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if left_out := len(families) - len(shown):
        yield _more(left_out, "families")


def _score(cell: Cell | None) -> str:
    if cell is None:
        return "not run"
    return "<br>".join([f"{_MARKS[cell.standing]} {cell.passed}/{cell.total}", *cell.notes])


def _section(report: Report, room: int) -> Iterator[str]:
    yield f"## {_VERDICTS[report.verdict]} {_span(title(report))}"
    problems = (f"❌ **problem** {_span(problem)}" for problem in report.problems)
    yield from _capped(problems, len(report.problems), "problems", room // 4)

    known = [result for result in report.results if standing(result) == "known"]
    groups = [group for _, group in report.by_cause(report.failures) + report.by_cause(known)]
    listed = (_failure(report, group) for group in groups)
    yield from _capped(listed, len(groups), "failures", room - room // 4)
    for heading, lines in coverage_sections(report, every=False).items():
        yield f"### {heading}"
        yield "\n".join(f"    {line}" for line in lines)


def _failure(report: Report, group: Sequence[Result]) -> str:
    """The first of some failures that have one cause."""
    result = group[0]
    name = _span(f"{result.case} {result.dtype}")
    parts = (f"{name}\n\n{_block(text)}" for name, text in account(report, result).items())
    body = "\n\n".join([*parts, *(["Also", _block(others(group, 20))] if group[1:] else [])])
    if not result.blocks:
        body = f"<details><summary>Details</summary>\n\n{body}\n\n</details>"
    return f"### {_MARKS[standing(result)]} {outcome(result)} {name}\n\n{body}"


def _capped(blocks: Iterable[str], count: int, what: str, room: int) -> Iterator[str]:
    for block in islice(blocks, MAX_LISTED):
        room -= len(block.encode())
        if room < 0:
            break
        count -= 1
        yield block
    if count:
        yield _more(count, what)


def _more(count: int, what: str) -> str:
    return f"**Not listed: {count} more {what}.** The `--html` and `--json` reports have them all."


def _block(text: str) -> str:
    """Indented, since no content can close such a block, as it could a fence."""
    return "\n".join(f"    {line}" for line in shortened(text, MAX_CHARACTERS).split("\n"))


def _span(text: str, limit: int = MAX_CHARACTERS) -> str:
    text = shortened(" ".join(visible(text).split()), limit)
    text = re.sub("`{32}(?=`)", r"\g<0> ", text)  # parsers limit the length of a delimiter
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _cell_span(text: str) -> str:
    """A table is split at its pipes before code spans are read."""
    return _span(text, MAX_CELL_CHARACTERS).replace("|", r"\|")
