"""An object that lives in another process, which is restarted when it dies."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, Literal, TypeAlias

from backproof.errors import BackproofError
from backproof.files import remove_scratch
from backproof.runner.channel import receive, send
from backproof.text import describe_exit

Meanwhile: TypeAlias = Callable[[], None] | None
"""Brief work to do here while the other process answers a call."""

STARTUP_SECONDS = 300.0
OUTPUT_BYTES = 16384
_BOOT = (
    "import sys; fd, sys.path[:], sys.argv[1:] = int(sys.argv[1]), sys.argv[2:], []; "
    "from backproof.runner.serve import serve; serve(fd)"
)


class Lost(Exception):
    """The process died or ran out of time during a call."""

    def __init__(self, status: Literal["crash", "timeout"], message: str) -> None:
        super().__init__(message)
        self.status = status


class Worker:
    """Starts `factory(*arguments)`, named as `module:name`, without waiting for it."""

    _process: subprocess.Popen[bytes]
    _ready: bool

    def __init__(self, title: str, factory: str, *arguments: object) -> None:
        self._title, self._request = title, (factory, arguments)
        self._closed = False
        self._tail = bytearray()
        self._start()

    @property
    def output(self) -> str:
        """The end of what the process printed during the latest call."""
        return self._tail.decode(errors="replace")

    def call(
        self,
        method: str,
        *arguments: object,
        timeout: float | None = None,
        meanwhile: Meanwhile = None,
    ) -> Any:
        """Raises `Lost`, or the `BackproofError` that the method raised."""
        if self._ready and self._process.poll() is not None:
            self._stop()
            self._start()
        if not self._ready:
            try:
                self._exchange(None, max(timeout or 0, STARTUP_SECONDS))
            except Lost as lost:
                last = "\n".join(self.output.strip().splitlines()[-8:])
                raise BackproofError(
                    f"{self._title} did not start: {lost}\n{last}".strip()
                ) from None
            self._ready = True
        return self._exchange((method, arguments), timeout, meanwhile)

    def close(self, *, at_once: bool = False) -> None:
        """End the process and all that it started. May be called from another thread."""
        self._closed = True
        try:
            if not at_once and self._ready:
                with suppress(OSError, subprocess.TimeoutExpired):
                    self._channel.shutdown(socket.SHUT_WR)
                    self._process.wait(5)
        finally:  # Ctrl-C during the wait must not spare the worker's children
            self._stop()

    def _start(self) -> None:
        if self._closed:
            raise BackproofError(f"{self._title} was stopped")
        self._ready = False
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-X", "faulthandler", "-c", _BOOT, str(theirs.fileno())]
                + [str(entry) for entry in sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # a process group of its own, to be killed as one
            )
        assert self._process.stdout is not None
        self._pipe: IO[bytes] = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        send(self._channel, self._request)

    def _stop(self) -> None:
        if not self._pipe.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            if self._process.wait():
                remove_scratch(self._process.pid)
            self._channel.close()
            self._pipe.close()

    def _exchange(self, request: object, timeout: float | None, meanwhile: Meanwhile = None) -> Any:
        self._tail.clear()
        try:
            self._channel.settimeout(timeout)
            if request is not None:
                send(self._channel, request)
            if meanwhile:
                meanwhile()
            self._wait(time.monotonic() + timeout if timeout else None)
            reply = receive(self._channel)
        except TimeoutError:
            self._drain()
            self._stop()
            raise Lost("timeout", f"no answer within {timeout:g} s") from None
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._drain()
            self._stop()
            raise Lost("crash", f"the process {describe_exit(self._process.returncode)}") from None
        self._drain()
        if isinstance(reply, BackproofError):
            raise reply
        return reply

    def _wait(self, deadline: float | None) -> None:
        """Collect output until a reply starts to arrive."""
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        poller.register(self._pipe, select.POLLIN)
        while self._channel.fileno() not in dict(poller.poll(50)):
            if not self._drain():
                with suppress(KeyError):
                    poller.unregister(self._pipe)
            if self._process.poll() is not None:  # its children may keep the channel open
                raise EOFError
            if deadline is not None and time.monotonic() > deadline:
                raise TimeoutError

    def _drain(self) -> bool:
        """Read what has been printed. Return whether the pipe is still open."""
        try:
            data = os.read(self._pipe.fileno(), 1 << 20)
        except BlockingIOError:
            return True
        self._tail += data
        del self._tail[:-OUTPUT_BYTES]
        return bool(data)
