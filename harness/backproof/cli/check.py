"""`backproof check`."""

from __future__ import annotations

import re
import signal
from contextlib import chdir, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backproof.cli import options as shared
from backproof.cli.outputs import exit_with_verdict, output_options, prepare, publish
from backproof.cli.signals import fatal_signals, hold_signals, signal_number
from backproof.system.errors import BackproofError
from backproof.tensors.dtypes import DTYPES

if TYPE_CHECKING:
    from backproof.results.case import Result
    from backproof.results.run import Report
    from backproof.runner.check import Run


def _is_glob(word: str) -> bool:
    return ":" not in word and not word.endswith(".py") and any(mark in word for mark in "/*?")


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N", param_hint="--shard")
    return int(found[1]), int(found[2])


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
@click.option("--shard", metavar="I/N", help="Run the I-th of N parts, from 1.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="Workers.  [default: 1]")
@click.option(
    "--timeout",
    type=shared.Amount(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="For each case.  [default: 120]",
)
@click.option(
    "--diagnosis-seconds",
    type=shared.Amount(0, 1e6),
    metavar="SECONDS",
    help="For finding the causes of failures.  [default: 15]",
)
@click.option("--in-process", is_flag=True, help="Use no worker, so that a debugger works.")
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
    if in_process and (jobs > 1 or timeout is not None):
        raise click.UsageError("--jobs and --timeout need workers, so not --in-process")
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
        shard=None if shard is None else _shard(shard),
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
    try:
        report = _execute(run)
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
    except BaseException as error:
        if run.results:
            with suppress(BackproofError):  # the first trouble is the one to report
                show(run.report(incomplete=_cause(error)))
        raise
    exit_with_verdict([show(report)])


def _execute(run: Run) -> Report:
    from backproof.reports.progress import progress

    local, failing, seen = run.settings.in_process, 0, set()

    def note(result: Result) -> None:
        nonlocal failing
        failing += run.settings.blocks(result)
        if result.case not in seen:
            seen.add(result.case)
            advance(f"{failing} failing" if failing else "")

    with (
        progress("checking", len(run.ids), bar=not local) as advance,
        fatal_signals() if local else nullcontext(),
        chdir(Path.cwd()) if local else nullcontext(),
    ):
        return run.execute(note)


def _cause(error: BaseException) -> str:
    from backproof.system.text import shortened

    if isinstance(error, KeyboardInterrupt):
        return f"interrupted by {signal.Signals(signal_number(error)).name}"
    return shortened(str(error) if isinstance(error, BackproofError) else repr(error))
