"""`backproof explore`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from backproof.cli import options as shared
from backproof.cli.outputs import exit_with_verdict, output_options, prepare, publish
from backproof.cli.running import execute, require_workers, showing_what_finished
from backproof.cli.signals import hold_signals

if TYPE_CHECKING:
    from backproof.results.run import Report


@click.command()
@click.argument("backend")
@click.argument("ops", nargs=-1, metavar="[OP]...")
@click.option("--cases", type=click.IntRange(min=1), default=500, help="Draws.  [default: 500]")
@click.option("--seed", type=int, default=0, help="Decides the draws.  [default: 0]")
@click.option("--out", type=shared.FOLDER, metavar="DIR", help="Write each shrunk failure there.")
@click.option(
    "--where",
    multiple=True,
    metavar="NAME=VALUES",
    help="Pin or bound an option or a size: heads=1,2, batch=1..8, keys=queries. Repeatable.",
)
@click.option(
    "--seconds", type=shared.Amount(0, min_open=True), help="Stop by then, shrinking included."
)
@shared.dtypes
@shared.backend_options
@output_options
@shared.workers
@shared.diagnosis_seconds
def explore(
    backend: str,
    ops: tuple[str, ...],
    cases: int,
    seed: int,
    out: Path | None,
    where: tuple[str, ...],
    seconds: float | None,
    dtypes: tuple[str, ...],
    options: dict[str, str],
    shard: str | None,
    jobs: int,
    timeout: float | None,
    in_process: bool,
    diagnosis_seconds: float | None,
    verbose: bool,
    **files: Path | None,
) -> None:
    """Search for bugs with drawn cases, and shrink what fails.

    BACKEND is named as for `check`. Each OP is an op or an optimizer; the default is all.
    """
    from backproof.explore.search import Exploration
    from backproof.results.run import Search
    from backproof.runner.check import Settings
    from backproof.system.files import locked

    prepare(files, [Path(backend.rpartition(":")[0])] if ".py:" in backend else [])
    require_workers(in_process, jobs, timeout)
    if backend.startswith("results:"):
        raise click.UsageError("stored responses cannot answer drawn cases; use cmd:PROGRAM")
    settings = Settings(
        backend=backend,
        options=options,
        shard=shared.shard_of(shard),
        jobs=jobs,
        timeout=timeout,
        in_process=in_process,
        diagnosis_seconds=diagnosis_seconds,
    )
    search = Search(seed=seed, cases=cases, ops=ops, dtypes=dtypes, where=where)
    # A backend in this process may change the working directory.
    run = Exploration(search, settings, out.absolute() if out and in_process else out, seconds)
    if out:
        with locked(out):  # A folder that cannot be written is refused before the search.
            pass

    def show(report: Report) -> Report:
        hold_signals()
        publish([report], files, verbose=verbose)
        return report

    with showing_what_finished(run, show):
        report = execute("exploring", run.total, settings, run.execute)
    exit_with_verdict([show(report)])
