"""Check a backend against a suite."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from backproof.errors import BackproofError
from backproof.report import Report
from backproof.results import Result
from backproof.runner.pool import spread
from backproof.runner.session import DEFAULT_TIMEOUT, LocalSession, Session
from backproof.store.suite import Suite
from backproof.tolerance import STANDARD, Tolerance


@dataclass(frozen=True)
class Settings:
    backend: str
    dtypes: Sequence[str] = ("float32",)
    options: Mapping[str, str] = field(default_factory=dict)
    tolerance: Tolerance = STANDARD
    jobs: int = 1
    timeout: float = DEFAULT_TIMEOUT
    in_process: bool = False

    def open(self) -> Session:
        if self.in_process:
            return LocalSession(self.backend, self.options)
        return Session(self.backend, self.options, self.timeout)


def check(
    suite: Suite,
    ids: Sequence[str],
    settings: Settings,
    progress: Callable[[list[Result]], None] = lambda results: None,
) -> Report:
    """Replay each case in those of the asked dtypes that it is offered in."""
    with ExitStack() as stack:
        count = max(1, min(settings.jobs, len(ids)))
        sessions = [stack.enter_context(settings.open()) for _ in range(count)]
        # Imported here, while the workers start.
        import backproof.store.codec  # noqa: F401
        from backproof.compare import judge

        scope, version = sessions[0].scope, sessions[0].version

        def work(session: Session, id: str) -> list[Result]:
            golden = suite.load(id)
            return [
                judge(golden, session.replay(golden.case, dtype), dtype, scope, settings.tolerance)
                for dtype in settings.dtypes
                if dtype in golden.dtypes
            ]

        results: list[Result] = []
        for finished in spread(ids, sessions, work):
            results += finished
            progress(finished)
    if not results:
        raise BackproofError(f"none of these cases is offered in {' or '.join(settings.dtypes)}")
    return Report(
        backend=settings.backend,
        scope=scope,
        version=version,
        options=dict(settings.options),
        tolerance=settings.tolerance,
        results=sorted(results, key=lambda result: result.case),
    )
