"""An object that lives in another process, which is restarted when it dies."""

from collections import deque
from itertools import count
from typing import Any, Literal, NamedTuple

from backproof.runner.process import Process
from backproof.system.errors import BackproofError
from backproof.system.text import describe_exit

STARTUP_SECONDS = 300.0


class Lost(Exception):
    """The process died or ran out of time during a call."""

    def __init__(self, status: Literal["crash", "timeout"], message: str) -> None:
        super().__init__(message)
        self.status = status


class _Request(NamedTuple):
    number: int
    method: str
    arguments: tuple[object, ...]


class Worker:
    """Starts `factory(*arguments)`, named as `module:name`, without waiting for it.

    Requests can be queued, so that the process need not wait for the harness between two.
    """

    output = ""
    """The end of what the process printed during the latest call."""

    def __init__(self, title: str, factory: str, *arguments: object) -> None:
        self._title, self._factory = title, _Request(0, factory, arguments)
        self._numbers = count(1)
        self._queued: deque[_Request] = deque()
        self._closed = False
        self._process: Process | None = None
        self._start()

    def submit(self, method: str, *arguments: object) -> None:
        idle = self._loaded and not self._queued
        if idle and self._process and self._process.exit_code is not None:
            self._stop()
        self._queued.append(_Request(next(self._numbers), method, arguments))
        if self._process:
            self._process.send(tuple(self._queued[-1]))

    def collect(self, timeout: float | None = None) -> Any:
        """The answer to the oldest request. Raises `Lost`, or the method's `BackproofError`."""
        try:
            process = self._process or self._start()
            if not self._loaded:
                self._load(process, max(timeout or 0, STARTUP_SECONDS))
            return self._reply(process, self._queued[0], timeout)
        finally:
            self._queued.popleft()

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        if self._queued:
            return self.call_afresh(method, *arguments, timeout=timeout)
        self.submit(method, *arguments)
        return self.collect(timeout)

    def call_afresh(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Make this the first call of a new process. Queued requests follow it there."""
        self._stop()
        self._queued.appendleft(_Request(next(self._numbers), method, arguments))
        return self.collect(timeout)

    @property
    def running(self) -> bool:
        return self._process is not None

    def close(self, *, at_once: bool = False) -> None:
        """End the process and all that it started. May be called from another thread."""
        self._closed = True
        self._stop(grace=5 if self._loaded and not at_once else 0)

    def _start(self) -> Process:
        self._require_open()
        self._loaded = False
        process = self._process = Process()
        for request in (self._factory, *self._queued):
            process.send(tuple(request))
        return process

    def _stop(self, grace: float = 0) -> None:
        process, self._process = self._process, None
        if process:
            process.stop(grace)

    def _require_open(self) -> None:
        if self._closed:
            raise BackproofError(f"{self._title} was stopped")

    def _load(self, process: Process, timeout: float) -> None:
        try:
            self._reply(process, self._factory, timeout)
        except Lost as lost:
            last = "\n".join(self.output.strip().splitlines()[-8:])
            raise BackproofError(f"{self._title} did not start: {lost}\n{last}".strip()) from None
        except BackproofError:
            self._stop()
            raise
        self._loaded = True

    def _reply(self, process: Process, request: _Request, timeout: float | None) -> Any:
        try:
            number, reply = process.receive(timeout)
            self.output = process.output()
        except (TimeoutError, EOFError) as error:
            self._stop()
            self._require_open()  # A process that was stopped on purpose has not crashed.
            self.output = process.output()
            if isinstance(error, TimeoutError):
                raise Lost("timeout", f"no answer within {timeout:g} s") from None
            raise Lost("crash", f"the process {describe_exit(process.exit_code or 0)}") from None
        except BaseException:  # Such as a test's time limit. The call may never end.
            self._stop()
            raise
        if number != request.number:
            self._stop()
            raise BackproofError(f"{self._title} answered request {number}, not {request.number}")
        if isinstance(reply, BackproofError):
            raise reply
        return reply
