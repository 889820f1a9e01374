"""A loaded backend, in a worker or in this process.

This module stays light, so that a worker is already starting while the harness imports NumPy.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self

from backproof.errors import BackproofError
from backproof.runner.worker import Lost, Meanwhile, Worker

if TYPE_CHECKING:
    from backproof.backends.base import Scope
    from backproof.backends.replay import Replay
    from backproof.model.case import Case

DEFAULT_TIMEOUT = 120.0


class Session:
    """A backend in a worker, where a crash or a hang costs one case."""

    def __init__(
        self, name: str, options: Mapping[str, str], timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.name, self._timeout = name, timeout
        self._worker = Worker(f"backend {name}", "backproof.runner.host:Host", name, options)

    @cached_property
    def _description(self) -> tuple[Scope, str]:
        try:
            description: tuple[Scope, str] = self._worker.call("describe")
        except Lost as lost:
            raise BackproofError(f"backend {self.name} did not start: {lost}") from None
        return description

    @property
    def scope(self) -> Scope:
        return self._description[0]

    @property
    def version(self) -> str:
        return self._description[1]

    def replay(self, case: Case, dtype: str, meanwhile: Meanwhile = None) -> Replay:
        from backproof.backends.replay import Replay

        try:
            done: Replay = self._worker.call(
                "replay", case, dtype, timeout=self._timeout, meanwhile=meanwhile
            )
        except Lost as lost:
            done = Replay(status=lost.status, message=str(lost))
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

    def replay(self, case: Case, dtype: str, meanwhile: Meanwhile = None) -> Replay:
        return self._host.replay(case, dtype)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        pass
