"""How the command reacts when it is asked to stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


def _interrupt(number: int, frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def unwind_on_termination() -> None:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that the workers are cleaned up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)


@contextmanager
def fatal_signals() -> Iterator[None]:
    """Let the kernel end this process: a Python handler never runs while native code hangs.

    A handler that a debugger has installed stays.
    """
    replaced = {
        number: signal.signal(number, signal.SIG_DFL)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) in (_interrupt, signal.default_int_handler)
    }
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
