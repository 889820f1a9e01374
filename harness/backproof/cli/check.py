"""`backproof check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from backproof.cli import options as shared
from backproof.cli.outputs import exit_with_verdict, output_options, prepare, publish
from backproof.cli.running import execute, require_workers, showing_what_finished
from backproof.cli.signals import hold_signals
from backproof.tensors.dtypes import DTYPES

if TYPE_CHECKING:
    from backproof.results.run import Report


def _is_glob(word: str) -> bool:
    return ":" not in word and not word.endswith(".py") and any(mark in word for mark in "/*?")


@click.command()
@click.argument("backend", default="numpy", required=False)
@shared.globs
@shared.dtypes
@shared.goldens
@shared.quick
@shared.large
@shared.backend_options
@click.option("--baseline", type=shared.FILE, help="Every case that it does not list must pass.")
@click.option("--update-baseline", is_flag=True, help="Make the baseline fit this run.")
@click.option("--against", metavar="BACKEND", help="Compare with this backend, not the goldens.")
@output_options
@click.option(
    "--dump", type=shared.FOLDER, metavar="DIR", help="Write each failure's tensors there."
)
@click.option("--coverage", is_flag=True, help="Say what ran, and which known faults it misses.")
@shared.workers
@shared.diagnosis_seconds
@click.option("--k", type=shared.Amount(min=0), help="Override K in the tolerance rule.")
@click.option("--rtol", type=shared.Amount(min=0), help="Use a plain relative tolerance instead.")
@click.option("--atol", type=shared.Amount(min=0), help="Use a plain absolute tolerance instead.")
def check(
    backend: str,
    globs: tuple[str, ...],
    dtypes: tuple[str, ...],
    goldens: Path | None,
    quick: bool,
    large: bool,
    options: dict[str, str],
    baseline: Path | None,
    update_baseline: bool,
    against: str | None,
    dump: Path | None,
    coverage: bool,
    shard: str | None,
    jobs: int,
    timeout: float | None,
    diagnosis_seconds: float | None,
    in_process: bool,
    k: float | None,
    rtol: float | None,
    atol: float | None,
    verbose: bool,
    **files: Path | None,
) -> None:
    """Replay the goldens on a backend and compare.

    BACKEND is a registered name, module:Class, file.py:Class, cmd:PROGRAM or results:DIR; the
    default is numpy. Each GLOB selects case ids, as in 'lstm/*'; the default is all.
    """
    import dataclasses

    from msgspec.structs import replace

    from backproof.results.tolerance import Tolerance
    from backproof.runner.check import Run, Settings
    from backproof.runner.edition import offered_edition
    from backproof.store.selection import select_cases
    from backproof.store.suite import Suite

    if _is_glob(backend):
        backend, globs = "numpy", (backend, *globs)
    sources = [Path(name.rpartition(":")[0]) for name in (backend, against or "") if ".py:" in name]
    prepare(files, [baseline, *sources])
    require_workers(in_process, jobs, timeout)
    if k is not None and (rtol is not None or atol is not None):
        raise click.UsageError("give --k, or --rtol and --atol, not both")
    if update_baseline and baseline is None:
        raise click.UsageError("--update-baseline needs --baseline FILE")
    if coverage and (shard or against):
        raise click.UsageError(
            "--coverage is of a whole run on goldens, so no --shard or --against"
        )
    settings = Settings(
        backend=backend,
        dtypes=dtypes,
        options=options,
        against=against,
        tolerance=Tolerance(k, rtol, atol),
        shard=shared.shard_of(shard),
        jobs=jobs,
        timeout=timeout,
        in_process=in_process,
        coverage=coverage,
        diagnosis_seconds=diagnosis_seconds,
    )
    # A backend in this process may change the working directory.
    if dump:
        from backproof.reports.dump import dumper

        writer = dumper(dump.absolute() if in_process else dump)
        settings = dataclasses.replace(settings, dump=writer)
    suite = Suite(goldens.absolute() if goldens and in_process else goldens)
    gate, edition = None, offered_edition(suite, [backend, against])
    if baseline and (baseline.exists() or not update_baseline):
        from backproof.gate.baseline import read_baseline
        from backproof.gate.verdict import Gate

        # Before the run, so that a mistake in the file costs no time.
        gate = Gate(read_baseline(baseline), suite.all_ids)
        settings = dataclasses.replace(settings, blocks=gate.blocks)
        raises = update_baseline and not (globs or quick or shard)
        edition = max(gate.baseline.edition or suite.editions.latest, edition if raises else 1)
    selection = select_cases(suite, globs, quick=quick, large=large, edition=edition)

    def show(report: Report) -> Report:
        hold_signals()
        report = replace(report, goldens=goldens and str(goldens))
        report = gate.apply(report) if gate else report
        publish([report], files, verbose=verbose)
        return report

    run = Run(suite, selection, settings)
    with showing_what_finished(run, show):
        report = execute("checking", len(run.ids), settings, run.execute)
        if baseline and update_baseline:
            from backproof.gate import update

            was = gate and gate.baseline.edition
            gate = update.update_baseline(
                baseline, report, run.ids, dtypes, suite.all_ids, suite.editions.of, suite.large.ids
            )
            click.echo(f"updated {baseline}")
            if was and was < edition:
                others = "" if dtypes == DTYPES else " Update it in every dtype that you gate."
                click.echo(f"Its edition was {was}, and is now {edition}.{others}")
    exit_with_verdict([show(report)])
