"""Check a backend against a suite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from backproof.results.case import Finding, Result
from backproof.results.run import Report
from backproof.results.tolerance import STANDARD, Tolerance
from backproof.runner.edition import JudgedSuite
from backproof.runner.pipeline import DEPTH, pipelined
from backproof.runner.pool import share
from backproof.runner.session import DEFAULT_TIMEOUT, LocalSession, Session
from backproof.runner.shards import take_shard
from backproof.store.selection import Selection
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError

if TYPE_CHECKING:
    from backproof.diagnosis.evidence import Evidence
    from backproof.interface.backend import Scope
    from backproof.interface.replay import Replay
    from backproof.judge.targets import Target
    from backproof.model.case import Case
    from backproof.model.golden import Golden
    from backproof.results.coverage import Coverage


@dataclass(frozen=True, kw_only=True)
class Settings:
    backend: str
    dtypes: Sequence[str] = ("float32",)
    options: Mapping[str, str] = field(default_factory=dict)
    against: str | None = None
    tolerance: Tolerance = STANDARD
    shard: tuple[int, int] | None = None
    jobs: int = 1
    timeout: float | None = None
    in_process: bool = False
    blocks: Callable[[Result], bool] = lambda result: result.blocks
    """Whether a result fails the run, and so is worth diagnosing."""
    dump: Callable[[Case, str, Replay, Iterable[Target]], Path] | None = None
    """Writes the tensors of a failure that fails the run."""
    coverage: bool = False
    diagnosis_seconds: float | None = None

    def openers(self) -> list[Callable[[], Session]]:
        """Openers for the backend and, if there is one, for the one that it is held against."""
        wanted = [(self.backend, self.options), *([(self.against, {})] if self.against else [])]
        if self.in_process:
            return [partial(LocalSession, *one) for one in wanted]
        return [partial(Session, *one, self.timeout or DEFAULT_TIMEOUT) for one in wanted]


class Run:
    """Replays each case in those of the asked dtypes that it is offered in.

    If `execute` raises, `report` still gives the results that were finished.
    """

    def __init__(self, suite: Suite, selection: Selection, settings: Settings) -> None:
        self.suite, self.settings, self.selection = suite, settings, selection
        self.ids, self.shard = selection.ids, None
        if settings.shard:
            self.ids, self.shard = take_shard(self.ids, settings.dtypes, *settings.shard)
        self.scope: Scope = "training"
        self.version, self.precision, self.declared = "", "float32", "float32"
        self.results: list[Result] = []
        self.findings: list[Finding] = []
        self.ops: tuple[str, ...] = ()
        self.coverage: Coverage | None = None
        self._given: dict[tuple[str, str], set[str]] = {}

    def execute(self, progress: Callable[[Result], None] = lambda result: None) -> Report:
        with ExitStack() as stack:
            teams = [
                [stack.enter_context(start()) for start in self.settings.openers()]
                for _ in range(max(1, min(self.settings.jobs, len(self.ids))))
            ]
            # Imported here, while the workers start.
            import backproof.store.codec  # noqa: F401
            from backproof.diagnosis.evidence import Evidence
            from backproof.judge.against import common_scope

            self.scope = common_scope(teams[0][0].scope, teams[0][-1].scope)
            self.version, self.ops = teams[0][0].version, teams[0][0].ops
            declared = [session.matmul_precision for session in teams[0]]
            self.suite = JudgedSuite(self.suite, self.selection.edition, *declared)
            self.precision, self.declared = self.suite.precision, declared[0]
            evidence = Evidence(self.suite, self.scope)
            # Several workers keep each other busy, and a queue could leave one of them idle.
            depth = DEPTH if len(teams) == 1 and not self.settings.against else 1
            for result in share(self.ids, teams, partial(self._work, evidence, depth)):
                progress(result)
            if not any(result.compared for result in self.results):
                self._compare_elsewhere(teams[0])
            if evidence.failures or evidence.large or evidence.others:
                self._diagnose(evidence, teams[0][0])
        if self.settings.coverage:
            from backproof.runner.coverage import measure_coverage

            features = teams[0][0].features
            self.coverage = measure_coverage(self.suite, self.report(), features, self._given)
        return self.report()

    def report(self, incomplete: str = "") -> Report:
        return Report(
            backend=self.settings.backend,
            scope=self.scope,
            version=self.version,
            options=dict(self.settings.options),
            tolerance=self.settings.tolerance,
            against=self.settings.against,
            timeout=self.settings.timeout,
            matmul_precision=self.precision,
            declared_precision=self.declared,
            edition=self.selection.edition,
            left_out=self.selection.left_out,
            shards=(self.shard,) if self.shard else (),
            incomplete=incomplete,
            ops=self.ops,
            coverage=self.coverage,
            findings=self.findings,
            results=sorted(self.results, key=lambda result: result.case),
        )

    def _runs(self, ids: Iterable[str]) -> Iterator[tuple[Golden, str]]:
        for golden in map(self.suite.load, ids):
            yield from ((golden, d) for d in self.settings.dtypes if d in golden.dtypes)

    def _work(
        self, evidence: Evidence, depth: int, team: list[Session], ids: Iterator[str]
    ) -> Iterator[Result]:
        for golden, dtype, replay in pipelined(team[0], self._runs(ids), depth):
            theirs = self._theirs(team, golden, dtype)
            result = self._judge(golden, dtype, replay, theirs)
            if self.settings.coverage and result.compared:
                self._given[result.key] = {name for step in replay.steps.values() for name in step}
            if result.blocks and self.settings.blocks(result):
                if replay.status == "crash":  # and not only the backend that it is held against
                    result = team[0].explain_crash(result, golden.case)
                if dump := self.settings.dump:
                    path = dump(golden.case, dtype, replay, self._targets(golden, dtype, theirs))
                    result = replace(result, dump=str(path))
                evidence.add_failure(result, golden, replay)
            self.results.append(result)
            del golden, replay, theirs  # before the next, which may be large, is read
            yield result

    def _theirs(self, team: list[Session], golden: Golden, dtype: str) -> Replay | None:
        return team[1].replay(golden.case, dtype) if self.settings.against else None

    def _targets(self, golden: Golden, dtype: str, theirs: Replay | None) -> Iterable[Target]:
        from backproof.judge.against import targets_against
        from backproof.judge.targets import targets

        if theirs is None:
            return targets(golden, dtype, self.scope, self.settings.tolerance)
        wanted = targets_against(golden, theirs, dtype, self.scope, self.settings.tolerance)
        return () if isinstance(wanted, str) else wanted

    def _judge(self, golden: Golden, dtype: str, replay: Replay, theirs: Replay | None) -> Result:
        from backproof.judge.against import judge_against
        from backproof.judge.comparison import judge

        if self.settings.against and theirs:
            other = (self.settings.against, theirs)
            return judge_against(golden, replay, other, dtype, self.scope, self.settings.tolerance)
        return judge(golden, replay, dtype, self.scope, self.settings.tolerance)

    def _compare_elsewhere(self, team: list[Session]) -> None:
        """A shard that compared nothing has a verdict if, and only if, the whole run has one.

        So it borrows cases from the other shards until one is compared.
        """
        offered = bool(self.results)
        for golden, dtype in self._runs(sorted(set(self.selection.ids) - set(self.ids))):
            offered = True
            replay = team[0].replay(golden.case, dtype)
            result = self._judge(golden, dtype, replay, self._theirs(team, golden, dtype))
            if self.shard and result.compared:
                self.shard = replace(self.shard, borrowed=result.key)
            costly = result.status in ("crash", "timeout") and self.settings.blocks(result)
            if result.compared or costly:
                break
        if not offered:
            dtypes = " or ".join(self.settings.dtypes)
            raise BackproofError(f"none of these cases is offered in {dtypes}")

    def _diagnose(self, evidence: Evidence, session: Session) -> None:
        from backproof.diagnosis.findings import SECONDS, diagnose

        ordered = sorted(self.results, key=lambda result: result.case)
        small = [result for result in ordered if result.case not in self.suite.large.members]
        evidence.declined = [result for result in small if result.status == "unsupported"]
        evidence.passes = [result for result in small if result.status == "pass"]
        seconds = self.settings.diagnosis_seconds
        seconds = SECONDS if seconds is None else seconds
        self.findings, names = diagnose(evidence, session.replay, seconds)
        self.results = [replace(result, diagnosis=names.get(result.key)) for result in ordered]
