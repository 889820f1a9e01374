"""How the command reacts when it is asked to stop."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Windows has no SIGHUP, and the others have no SIGBREAK.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_TERMINATING = [signal.Signals[name] for name in _NAMES if hasattr(signal, name)]
GRACE_SECONDS = 5
_held_until = 0.0


def hold_signals() -> None:
    """Ignore signals for long enough to write the reports."""
    global _held_until
    _held_until = time.monotonic() + GRACE_SECONDS


def _interrupt(number: int, frame: object) -> None:
    if time.monotonic() >= _held_until:
        hold_signals()  # A wrapper may pass on a signal that has already reached this process.
        raise KeyboardInterrupt(number)


def signal_number(interrupt: KeyboardInterrupt) -> int:
    return int(interrupt.args[0] if interrupt.args else signal.SIGINT)


def unwind_on_termination() -> None:
    """Raise `KeyboardInterrupt`, so that finished results are kept and workers cleaned up."""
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
        for number in _TERMINATING
        if signal.getsignal(number) is _interrupt
    }
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
