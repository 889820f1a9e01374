"""How the command reacts when it is asked to stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

# Windows has no SIGHUP, and the others have no SIGBREAK.
_TERMINATING = [signal.Signals[n] for n in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, n)]


def _interrupt(number: int, frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def signal_number(interrupt: KeyboardInterrupt) -> int:
    return int(interrupt.args[0] if interrupt.args else signal.SIGINT)


def unwind_on_termination() -> None:
    """Treat termination like Ctrl-C, so that finished results are kept and workers cleaned up."""
    for number in _TERMINATING:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)


@contextmanager
def fatal_signals() -> Iterator[None]:
    """Let the kernel end this process: a Python handler never runs while native code hangs.

    A handler that a debugger has installed stays.
    """
    replaced = {
        number: signal.signal(number, signal.SIG_DFL)
        for number in (signal.SIGINT, *_TERMINATING)
        if signal.getsignal(number) in (_interrupt, signal.default_int_handler)
    }
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
