"""The report files that `check` and `report` can write."""

import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from backproof.cli.options import FILE

if TYPE_CHECKING:
    from backproof.report import Report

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


def refuse_overwriting(files: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Before the run: no report may replace a file that it reads, or another report."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for name, path in files.items():
        if str(path) == "-":
            raise click.UsageError(f"--{name} needs a file; /dev/stdout works too")
        if path and (path.is_file() or not path.exists()):
            if (real := os.path.realpath(path)) in taken:
                raise click.UsageError(f"--{name} would overwrite {path}, which this run uses")
            taken.add(real)


def finish(reports: Sequence["Report"], files: Mapping[str, Path | None], *, verbose: bool) -> None:
    """Write the files, print the reports, and exit with the worst verdict."""
    from backproof.files import write_atomically
    from backproof.report import EXIT_CODES, overall
    from backproof.reports.terminal import open_console, print_reports

    try:
        for name, path in files.items():
            if path is not None:
                render = pkgutil.resolve_name(f"backproof.reports.{_FORMATS[name][0]}")
                write_atomically(path, render(reports).encode())
    finally:
        print_reports(reports, open_console(), verbose=verbose)
    click.get_current_context().exit(EXIT_CODES[overall(reports)])
