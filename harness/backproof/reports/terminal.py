"""A report for a person at a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from backproof.reports.coverage import coverage_sections
from backproof.reports.scoreboard import scoreboard
from backproof.reports.wording import (
    conclusion,
    explanation,
    others,
    rerun_command,
    title,
)
from backproof.results.case import FAILING, Result
from backproof.results.run import Report, tally
from backproof.system.text import plural, visible

OUTPUT_LINES = 12
REASONS = 8
FEW = 5
"""Up to this many failures are all printed. Of more, only the first of each cause is."""
_COLOURS = {"pass": "green", "unsupported": "yellow", **dict.fromkeys(FAILING, "red")}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which here says that the backend is wrong."""
        self.quiet = True
        raise BrokenPipeError


def open_console(*, stderr: bool = False) -> Console:
    """A console that takes all text literally, and leaves long lines whole for copying."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def plain_table(*headers: str, left: int = 1) -> Table:
    """A table whose first `left` columns are aligned left, and the others right."""
    table = Table(box=None, pad_edge=False)
    for number, header in enumerate(headers):
        table.add_column(header, justify="left" if number < left else "right", overflow="fold")
    return table


def print_reports(reports: Sequence[Report], console: Console, *, verbose: bool) -> None:
    for number, report in enumerate(reports):
        console.line(bool(number))
        print_report(report, console, verbose=verbose)
    if len(reports) > 1:
        console.print()
        console.width = max(console.width, 20 * (len(reports) + 1))
        console.print(_side_by_side(reports))


def print_report(report: Report, console: Console, *, verbose: bool = False) -> None:
    console.print(visible(title(report)), style="bold")
    every = verbose or len(report.failures) <= FEW
    print_failures(report, console, every=every)
    for problem in report.problems:
        console.print(Text.assemble("\n", ("BASELINE", "bold red"), " ", visible(problem)))
    console.print()
    console.print(_by_family(report))
    if not report.coverage:
        declined = (r.message for r in report.results if r.status == "unsupported")
        _print_reasons("unsupported", declined, console)
    known = (r.reason for r in report.results if r.gate == "expected" and r.status in FAILING)
    _print_reasons("failures that the baseline lists", known, console)
    for heading, lines in coverage_sections(report, every=verbose).items():
        console.print(f"\n{heading}", style="bold")
        for line in lines:
            console.print(f"  {line}")
    if dumps := [Path(result.dump) for result in report.results if result.dump]:
        folder = visible(str(dumps[0].parent.parent))
        console.print(f"\nThe tensors of {plural(len(dumps), 'failure')} are in {folder}")
    colour = {"conforms": "green", "fails": "red", "none": "yellow"}[report.verdict]
    console.print(f"\n{visible(conclusion(report))}", style=f"bold {colour}")


def print_failures(report: Report, console: Console, *, every: bool, commands: bool = True) -> None:
    """`commands` is for a run of the command line, which can be repeated."""
    for finding, results in report.by_cause(report.failures):
        explained = explanation(finding) if finding else {}
        if finding and (explained or results[1:]):
            count = f" ({plural(len(results), 'failure')})"
            console.print(
                Text.assemble(
                    "\n", ("FINDING ", "bold magenta"), (visible(finding.title), "bold"), count
                )
            )
        for name, text in explained.items():
            console.print(f"  {name + ':':7}" + visible(text).replace("\n", "\n" + " " * 9))
        for result in results if every else results[:1]:
            _print_failure(result, console)
            if commands:
                console.print(f"  rerun: {visible(rerun_command(report, result))}", style="cyan")
        if results[1:] and not every:
            console.print(f"  also:  {visible(others(results))}{' (-v prints each)' * commands}")


def _print_failure(result: Result, console: Console) -> None:
    surprise = "" if result.status in FAILING else "UNEXPECTED "
    label = (surprise + result.status.upper(), "bold red")
    console.print(
        Text.assemble("\n", label, " ", (visible(result.case), "bold"), " ", result.dtype)
    )
    for line in visible(result.message).splitlines()[:OUTPUT_LINES]:
        console.print(f"  {line}")
    if result.reason:
        console.print(f"  {visible(result.reason)}")
    for line in visible(result.output).splitlines()[-OUTPUT_LINES:]:
        console.print(f"  | {line}", style="dim")
    if result.dump:
        console.print(f"  dump:  {visible(result.dump)}", style="cyan")


def _by_family(report: Report) -> Table:
    statuses = [s for s, count in tally(report.results).items() if count or s in ("pass", "fail")]
    table = plain_table("family", *statuses, "worst pass")
    for family, group in groupby(report.results, lambda result: result.family):
        results = list(group)
        counts = tally(results)
        passes = [r.worst for r in results if r.status == "pass" and r.worst is not None]
        table.add_row(
            Text(visible(family)),
            *(Text(str(counts[s]), _COLOURS[s] if counts[s] else "dim") for s in statuses),
            f"{max(passes):.0%} of tolerance" if passes else "",
        )
    return table


def _side_by_side(reports: Sequence[Report]) -> Table:
    families, rows = scoreboard(reports)
    table = plain_table("passed", *(label for label, _ in rows))
    for family, *cells in zip(families, *(cells for _, cells in rows), strict=True):
        scores = (
            Text(f"{c.passed}/{c.total}", "red" if c.standing == "blocking" else "") if c else ""
            for c in cells
        )
        table.add_row(Text(family), *scores)
    return table


def _print_reasons(heading: str, texts: Iterable[str], console: Console) -> None:
    reasons = Counter(texts)
    if reasons:
        console.print(f"\n{heading}", style="bold")
    for reason, count in reasons.most_common(REASONS):
        console.print(f"{count:5}  {' '.join(visible(reason).split())}")
    if len(reasons) > REASONS:
        console.print(f"       and {len(reasons) - REASONS} more reasons, which --json lists")
