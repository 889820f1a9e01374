"""`backproof report`."""

from pathlib import Path

import click

from backproof.cli.options import FILE
from backproof.cli.outputs import exit_with_verdict, output_options, prepare, publish


@click.command()
@click.argument("paths", nargs=-1, required=True, type=FILE, metavar="REPORT.json...")
@output_options
def report(paths: tuple[Path, ...], verbose: bool, **files: Path | None) -> None:
    """Merge shards, or set several backends side by side."""
    from backproof.reports.json_report import read_report
    from backproof.results.merging import merge

    prepare(files, paths)
    reports = merge([read_report(path) for path in paths])
    if files["json"] and len(reports) > 1:
        raise click.UsageError("a JSON report holds one backend, but these are of several")
    publish(reports, files, verbose=verbose)
    exit_with_verdict(reports)
