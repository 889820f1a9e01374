"""The report files that `check` and `report` can write."""

import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from backproof.cli.options import FILE
from backproof.system.errors import BackproofError

if TYPE_CHECKING:
    from backproof.results.run import Report

F = TypeVar("F", bound=Callable[..., Any])

_FORMATS = {
    "json": ("json_report:to_json", "Write the results as JSON."),
    "junit": ("junit:to_junit", "Write JUnit XML."),
    "markdown": ("markdown:to_markdown", "Write Markdown for a job summary."),
    "html": ("html:to_html", "Write one self-contained HTML page."),
}


def output_options(command: F) -> F:
    """Add `--verbose`, and a flag for each format, which the command takes as `**files`."""
    command = click.option("-v", "--verbose", is_flag=True, help="Print every failure.")(command)
    for name, (_, text) in reversed(_FORMATS.items()):
        command = click.option(f"--{name}", type=FILE, help=text)(command)
    return command


def prepare(files: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Before the run: remove earlier reports, and refuse a path that cannot take a new one.

    No report may replace a file that the run reads, or another report.
    """
    from backproof.system.files import clear

    used = {os.path.realpath(path) for path in inputs if path}
    free = {
        k: v for k, v in files.items() if v and str(v) != "-" and os.path.realpath(v) not in used
    }
    _for_each(free, lambda name, path: clear(path))
    for name, path in files.items():
        if str(path) == "-":
            raise click.UsageError(f"--{name} needs a file; /dev/stdout works too")
        if path and (path.is_file() or not path.exists()):
            if (real := os.path.realpath(path)) in used:
                raise click.UsageError(f"--{name} would overwrite {path}, which this run uses")
            used.add(real)


def publish(
    reports: Sequence["Report"], files: Mapping[str, Path | None], *, verbose: bool
) -> None:
    """Write the files and print the reports."""
    from backproof.reports.terminal import open_console, print_reports
    from backproof.system.files import write_atomically

    def write(name: str, path: Path) -> None:
        render = pkgutil.resolve_name(f"backproof.reports.{_FORMATS[name][0]}")
        write_atomically(path, render(reports).encode())

    try:
        _for_each(files, write)
    finally:
        print_reports(reports, open_console(), verbose=verbose)


def exit_with_verdict(reports: Sequence["Report"]) -> None:
    from backproof.results.run import EXIT_CODES, overall

    click.get_current_context().exit(EXIT_CODES[overall(reports)])


def _for_each(files: Mapping[str, Path | None], action: Callable[[str, Path], None]) -> None:
    """Trouble with one file does not stop the others."""
    troubles = []
    for name, path in files.items():
        try:
            if path:
                action(name, path)
        except BackproofError as error:
            troubles.append(str(error))
    if troubles:
        raise BackproofError("; ".join(troubles))
