"""What `check` and `explore` share around a run: its workers, its progress and its end."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backproof.cli.signals import fatal_signals, signal_number
from backproof.system.errors import BackproofError

if TYPE_CHECKING:
    from backproof.explore.search import Exploration
    from backproof.results.case import Result
    from backproof.results.run import Report
    from backproof.runner.check import Run, Settings


def require_workers(in_process: bool, jobs: int, timeout: float | None) -> None:
    if in_process and (jobs > 1 or timeout is not None):
        raise click.UsageError("--jobs and --timeout need workers, so not --in-process")


def execute(
    verb: str, total: int, settings: Settings, run: Callable[[Callable[[Result], None]], Report]
) -> Report:
    from backproof.reports.progress import progress

    local, failing, seen = settings.in_process, 0, set()

    def note(result: Result) -> None:
        nonlocal failing
        failing += settings.blocks(result)
        if result.case not in seen:
            seen.add(result.case)
            advance(f"{failing} failing" if failing else "")

    with (
        progress(verb, total, bar=not local) as advance,
        fatal_signals() if local else nullcontext(),
        chdir(Path.cwd()) if local else nullcontext(),
    ):
        return run(note)


@contextmanager
def showing_what_finished(
    run: Run | Exploration, show: Callable[[Report], object]
) -> Iterator[None]:
    """If the run ends early, show the results that it has, marked incomplete."""
    try:
        yield
    except BaseException as error:
        if run.results:
            with suppress(BackproofError):  # the first trouble is the one to report
                show(run.report(incomplete=_cause(error)))
        raise


def _cause(error: BaseException) -> str:
    from backproof.system.text import shortened

    if isinstance(error, KeyboardInterrupt):
        return f"interrupted by {signal.Signals(signal_number(error)).name}"
    return shortened(str(error) if isinstance(error, BackproofError) else repr(error))
