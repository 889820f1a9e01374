"""What differs between operating systems in starting and ending processes."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from backproof.system.files import scratch_prefix

_PR_SET_PDEATHSIG = 1
# Waits for the end of its input, which comes when the harness dies, however it does.
_WATCHDOG = 'read _; kill -s KILL -- "-$1"; pkill -KILL -s "$1"; rm -rf -- "$2"*'


class ProcessTree:
    """A process that leads a session of its own, with all that it starts and its scratch folders.

    On POSIX systems, none of them outlives this process.
    """

    def __init__(self, leader: "subprocess.Popen[bytes]") -> None:
        self._leader, self._watchdog = leader, None
        self._scratch = Path(tempfile.gettempdir(), scratch_prefix(leader.pid))
        if hasattr(os, "killpg"):
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "backproof-watchdog", str(leader.pid), self._scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def kill(self) -> None:
        with suppress(OSError):
            if self._watchdog:
                os.killpg(self._leader.pid, signal.SIGKILL)
            elif self._leader.poll() is None:
                command = ["taskkill", "/F", "/T", "/PID", str(self._leader.pid)]
                subprocess.run(command, capture_output=True)
        # A wrapper such as `timeout` starts a process group of its own, within the session.
        for path in Path("/proc").glob("[0-9]*") if self._watchdog else ():
            with suppress(OSError):
                if os.getsid(int(path.name)) == self._leader.pid:
                    os.kill(int(path.name), signal.SIGKILL)
        self._leader.kill()
        if self._leader.wait():
            for folder in self._scratch.parent.glob(f"{self._scratch.name}*"):
                shutil.rmtree(folder, ignore_errors=True)
        if self._watchdog:
            with self._watchdog:
                self._watchdog.kill()


def die_with_parent() -> None:
    """Have Linux kill this process when its parent dies, even while it hangs in native code."""
    import ctypes

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def native_flush() -> Callable[[], object]:
    """A function that flushes the C library's output buffers."""
    import ctypes

    try:
        library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    except (OSError, TypeError):
        return lambda: None
    return partial(library.fflush, None)
