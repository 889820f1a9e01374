"""A loaded backend, in a worker or in this process.

This module stays light, so that a worker is already starting while the harness imports NumPy.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from backproof.results.case import Result
from backproof.runner.worker import STARTUP_SECONDS, Lost, Worker
from backproof.system.errors import BackproofError

if TYPE_CHECKING:
    from backproof.interface.backend import Scope
    from backproof.interface.replay import Replay
    from backproof.model.case import Case
    from backproof.runner.host import Description

DEFAULT_TIMEOUT = 120.0
_WARM_UP = (
    "\nThis was the worker's first case. If the backend warms up on its first call, every restart "
    f"repeats that: raise --timeout, or warm up in __init__, which may take {STARTUP_SECONDS:g} s."
)
_ALONE = "The case alone causes it: it crashes as the first case of a fresh worker."
_NOT_ALONE = (
    "The case alone does not cause it: it does not crash in a fresh worker. "
    "Look for a leak, damage from an earlier case, or a race."
)


class Session:
    """A backend in a worker, where a crash or a hang costs one case."""

    def __init__(
        self, name: str, options: Mapping[str, str], timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.name, self._timeout = name, timeout
        self._worker = Worker(f"backend {name}", "backproof.runner.host:WorkerHost", name, options)
        self._warm = False

    @cached_property
    def _description(self) -> Description:
        try:
            description: Description = self._worker.call("describe")
        except Lost as lost:
            raise BackproofError(f"backend {self.name} did not start: {lost}") from None
        return description

    @property
    def scope(self) -> Scope:
        return self._description.scope

    @property
    def version(self) -> str:
        return self._description.version

    @property
    def matmul_precision(self) -> str:
        return self._description.matmul_precision

    @property
    def features(self) -> tuple[str, ...]:
        return self._description.features

    @property
    def ops(self) -> tuple[str, ...]:
        return self._description.ops

    def submit(self, case: Case, dtype: str) -> None:
        """Queue a replay, which `collect` returns in its turn."""
        self._worker.submit("replay", case, dtype)

    def collect(self) -> Replay:
        return self._outcome(self._worker.collect)

    def replay(self, case: Case, dtype: str) -> Replay:
        return self._outcome(partial(self._worker.call, "replay", case, dtype))

    def explain_crash(self, result: Result, case: Case) -> Result:
        """Run a case that crashed in a fresh worker, and add whether it alone is the cause."""
        if result.status != "crash":
            return result
        try:
            again = self._outcome(partial(self._worker.call_afresh, "replay", case, result.dtype))
            cause = _ALONE if again.status == "crash" else _NOT_ALONE
        except BackproofError as error:
            cause = f"It could not be tried again: {error}"
        return replace(result, message=f"{result.message}\n{cause}")

    def _outcome(self, wait: Callable[..., Replay]) -> Replay:
        from backproof.interface.replay import Replay

        first = not (self._warm and self._worker.running)
        try:
            done = wait(timeout=self._timeout)
        except Lost as lost:
            advice = _WARM_UP if first and lost.status == "timeout" else ""
            done = Replay(status=lost.status, message=f"{lost}{advice}")
        # A case that is declined warms nothing up.
        self._warm = not first or done.status != "unsupported"
        done.output = self._worker.output + done.output
        return done

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._worker.close(at_once=kind is not None)


class LocalSession(Session):
    """A backend in this process, where a debugger can reach it."""

    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        from backproof.runner.host import Host

        self.name, self._host = name, Host(name, options)
        self._description = self._host.describe()
        self._queued: deque[tuple[Case, str]] = deque()

    def submit(self, case: Case, dtype: str) -> None:
        self._queued.append((case, dtype))

    def collect(self) -> Replay:
        return self.replay(*self._queued.popleft())

    def replay(self, case: Case, dtype: str) -> Replay:
        return self._host.replay(case, dtype)

    def explain_crash(self, result: Result, case: Case) -> Result:
        return result

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        pass
