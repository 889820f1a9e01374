"""Progress on standard error: a bar at a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_SECONDS = 10


@contextmanager
def progress(verb: str, total: int, *, bar: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a function to call, with a short note, after each item."""
    if bar and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        columns = (
            verb,
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False),
        )
        with Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as shown:
            task = shown.add_task("starting", total=total)
            yield lambda note: shown.update(task, advance=1, description=note)
        return

    done, said = 0, time.monotonic()

    def advance(note: str) -> None:
        nonlocal done, said
        done += 1
        if time.monotonic() - said > LOG_SECONDS:
            said = time.monotonic()
            print(f"{verb} {done}/{total} {note}".rstrip(), file=sys.stderr, flush=True)

    yield advance
