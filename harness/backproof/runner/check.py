"""Check a backend against a suite."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from backproof.errors import BackproofError
from backproof.report import Report, Shard
from backproof.results import Finding, Result
from backproof.runner.pool import spread
from backproof.runner.read_ahead import ReadAhead
from backproof.runner.session import DEFAULT_TIMEOUT, LocalSession, Session
from backproof.store.suite import Suite
from backproof.tolerance import STANDARD, Tolerance


@dataclass(frozen=True, kw_only=True)
class Settings:
    backend: str
    dtypes: Sequence[str] = ("float32",)
    options: Mapping[str, str] = field(default_factory=dict)
    against: str | None = None
    tolerance: Tolerance = STANDARD
    jobs: int = 1
    timeout: float | None = None
    in_process: bool = False
    explain: Callable[[Result], bool] = lambda result: True
    """Whether a failure is worth diagnosing."""

    def openers(self) -> list[Callable[[], Session]]:
        """Openers for the backend and, if there is one, for the one that it is held against."""
        wanted = [(self.backend, self.options), *([(self.against, {})] if self.against else [])]
        if self.in_process:
            return [partial(LocalSession, *one) for one in wanted]
        return [partial(Session, *one, self.timeout or DEFAULT_TIMEOUT) for one in wanted]


def take_shard(
    ids: Sequence[str], dtypes: Sequence[str], index: int, count: int
) -> tuple[list[str], Shard]:
    """Every count-th case, so that each shard gets its share of every family."""
    if index > len(ids):
        raise BackproofError(f"shard {index}/{count} is empty: there are only {len(ids)} cases")
    digest = hashlib.sha256(" ".join([*ids, *dtypes]).encode()).hexdigest()
    return list(ids[index - 1 :: count]), Shard(index, count, digest[:16])


def check(
    suite: Suite,
    ids: Sequence[str],
    settings: Settings,
    progress: Callable[[list[Result]], None] = lambda results: None,
) -> Report:
    """Replay each case in those of the asked dtypes that it is offered in."""
    with ExitStack() as stack:
        count = max(1, min(settings.jobs, len(ids)))
        teams = [
            [stack.enter_context(start()) for start in settings.openers()] for _ in range(count)
        ]
        # Imported here, while the workers start.
        import backproof.store.codec  # noqa: F401
        from backproof.against import common_scope, judge_against
        from backproof.compare import judge
        from backproof.diagnosis.evidence import Evidence

        scope = common_scope(teams[0][0].scope, teams[0][-1].scope)
        version = teams[0][0].version
        evidence = Evidence(suite, scope)
        # With several workers, the threads overlap reading and replaying by themselves.
        reader = ReadAhead(suite, ids if count == 1 else ())

        def work(team: list[Session], id: str) -> list[Result]:
            golden, results = reader.load(id), []
            for dtype in (dtype for dtype in settings.dtypes if dtype in golden.dtypes):
                replay = team[0].replay(golden.case, dtype, partial(reader.after, id))
                if settings.against:
                    other = (settings.against, team[1].replay(golden.case, dtype))
                    result = judge_against(golden, replay, other, dtype, scope, settings.tolerance)
                else:
                    result = judge(golden, replay, dtype, scope, settings.tolerance)
                results.append(result)
                if result.blocks and settings.explain(result):
                    evidence.add_failure(result, golden, replay)
            return results

        results: list[Result] = []
        for finished in spread(ids, teams, work):
            results += finished
            progress(finished)
        results.sort(key=lambda result: result.case)

        findings: list[Finding] = []
        if evidence.failures or evidence.others:
            from backproof.diagnosis.findings import diagnose

            evidence.passes = [result for result in results if result.status == "pass"]
            findings, names = diagnose(evidence, teams[0][0].replay)
            results = [replace(result, diagnosis=names.get(result.key)) for result in results]
    if not results:
        raise BackproofError(f"none of these cases is offered in {' or '.join(settings.dtypes)}")
    return Report(
        backend=settings.backend,
        scope=scope,
        version=version,
        options=dict(settings.options),
        tolerance=settings.tolerance,
        against=settings.against,
        timeout=settings.timeout,
        findings=findings,
        results=results,
    )
