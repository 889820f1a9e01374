"""`backproof check`."""

from contextlib import nullcontext
from pathlib import Path

import click

from backproof.cli import options as shared
from backproof.cli.signals import fatal_signals


def _is_glob(word: str) -> bool:
    return ":" not in word and not word.endswith(".py") and any(mark in word for mark in "/*?")


@click.command()
@click.argument("backend", default="numpy", required=False)
@shared.globs
@shared.dtypes
@shared.goldens
@shared.backend_options
@click.option("--json", "json_file", type=shared.FILE, help="Write the results as JSON.")
@click.option(
    "--jobs", type=click.IntRange(min=1), default=1, help="Worker processes.  [default: 1]"
)
@click.option(
    "--timeout",
    type=shared.Amount(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="For each case.  [default: 120]",
)
@click.option("--in-process", is_flag=True, help="Use no worker, so that a debugger works.")
@click.option("--k", type=shared.Amount(min=0), help="Override K in the tolerance rule.")
@click.option("--rtol", type=shared.Amount(min=0), help="Use a plain relative tolerance instead.")
@click.option("--atol", type=shared.Amount(min=0), help="Use a plain absolute tolerance instead.")
@click.pass_context
def check(
    context: click.Context,
    backend: str,
    globs: tuple[str, ...],
    dtypes: tuple[str, ...],
    goldens: Path | None,
    options: dict[str, str],
    json_file: Path | None,
    jobs: int,
    timeout: float | None,
    in_process: bool,
    k: float | None,
    rtol: float | None,
    atol: float | None,
) -> None:
    """Replay the goldens on a backend and compare.

    BACKEND is a registered name, module:Class or file.py:Class; the default is numpy. Each GLOB
    selects case ids, as in 'lstm/*'; the default is all.
    """
    from msgspec.structs import replace

    from backproof.report import EXIT_CODES
    from backproof.reports.progress import progress
    from backproof.results import FAILING, Result
    from backproof.runner import check as runner
    from backproof.runner.session import DEFAULT_TIMEOUT
    from backproof.store.suite import Suite
    from backproof.tolerance import Tolerance

    if _is_glob(backend):
        backend, globs = "numpy", (backend, *globs)
    if in_process and (jobs > 1 or timeout is not None):
        raise click.UsageError("--jobs and --timeout need workers, so not --in-process")
    if k is not None and (rtol is not None or atol is not None):
        raise click.UsageError("give --k, or --rtol and --atol, not both")
    settings = runner.Settings(
        backend,
        dtypes,
        options,
        Tolerance(k, rtol, atol),
        jobs,
        timeout or DEFAULT_TIMEOUT,
        in_process,
    )
    folder = goldens
    if in_process:  # the backend may change the working directory
        folder, json_file = goldens and goldens.absolute(), json_file and json_file.absolute()
    suite = Suite(folder)
    ids = suite.select(globs)
    with progress("checking", len(ids), bar=not in_process) as advance:
        failing = 0

        def note(results: list[Result]) -> None:
            nonlocal failing
            failing += sum(result.status in FAILING for result in results)
            advance(f"{failing} failing" if failing else "")

        with fatal_signals() if in_process else nullcontext():
            report = runner.check(suite, ids, settings, note)
    report = replace(report, goldens=goldens and str(goldens))

    from backproof.files import write_atomically
    from backproof.reports.json_report import to_json
    from backproof.reports.terminal import open_console, print_report

    try:
        print_report(report, open_console())
    finally:  # a reader that closes the pipe early must not cost the file
        if json_file:
            write_atomically(json_file, to_json(report))
    context.exit(EXIT_CODES[report.verdict])
