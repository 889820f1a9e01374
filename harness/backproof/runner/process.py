"""One worker process and its three pipes.

Each pipe has a thread, since Windows cannot wait on several pipes, and a hung process must never
block the harness.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from io import BufferedIOBase
from queue import Empty, SimpleQueue
from typing import Any

from backproof.runner import channel
from backproof.system.processes import ProcessTree

OUTPUT_BYTES = 16384
_BOOT = (
    "import sys; sys.path[:], sys.argv[1:] = sys.argv[1:], []; "
    "from backproof.runner.serve import serve; serve()"
)


class Process:
    def __init__(self) -> None:
        self._popen = subprocess.Popen(
            [sys.executable, "-u", "-X", "faulthandler", "-c", _BOOT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
            start_new_session=True,
        )
        self._tree = ProcessTree(self._popen)
        self._requests: SimpleQueue[channel.Frames | None] = SimpleQueue()
        self._replies: SimpleQueue[list[bytearray] | None] = SimpleQueue()
        self._outputs: SimpleQueue[bytes] = SimpleQueue()
        self._tail = b""
        for target, pipe in (
            (self._write_requests, self._popen.stdin),
            (self._read_replies, self._popen.stdout),
            (self._read_output, self._popen.stderr),
        ):
            threading.Thread(target=target, args=(pipe,), daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        return self._popen.poll()

    def send(self, message: object) -> None:
        self._requests.put(channel.encode(message))

    def receive(self, timeout: float | None) -> Any:
        """The next reply. Raises `TimeoutError`, or `EOFError` if the process has died."""
        start = time.monotonic()
        while True:
            dead = self.exit_code is not None  # its children may keep the pipe open
            try:
                parts = self._replies.get(timeout=1 if dead else 0.05)
            except Empty:
                if dead:
                    raise EOFError from None
                if timeout is not None and time.monotonic() - start > timeout:
                    raise TimeoutError from None
                continue
            if parts is None:
                self._wait(1)
                raise EOFError
            return channel.decode(parts)

    def output(self) -> str:
        """The end of what the next call printed, once it has been answered or killed."""
        try:
            data = self._outputs.get(timeout=1)
        except Empty:
            data = self._tail
        return data.decode(errors="replace")

    def stop(self, grace: float = 0) -> None:
        """End the process and all that it started."""
        try:
            self._requests.put(None)
            if grace:
                self._wait(grace)
        finally:  # Ctrl-C during the wait must not spare the worker's children
            self._tree.kill()

    def _wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(seconds)

    def _write_requests(self, pipe: BufferedIOBase) -> None:
        with suppress(OSError), pipe:
            while (frames := self._requests.get()) is not None:
                channel.write(pipe, frames)
                del frames

    def _read_replies(self, pipe: BufferedIOBase) -> None:
        with suppress(EOFError, OSError), pipe:
            if any(line.endswith(channel.MARK) for line in pipe):
                while True:
                    self._replies.put(channel.read(pipe))
        self._replies.put(None)

    def _read_output(self, pipe: BufferedIOBase) -> None:
        with suppress(OSError), pipe:
            while data := pipe.read1(1 << 16):
                *finished, rest = (self._tail + data).split(channel.MARK)
                self._tail = rest[-OUTPUT_BYTES:]
                for printed in finished:
                    self._outputs.put(printed[-OUTPUT_BYTES:])
        self._outputs.put(self._tail)
