"""A whole search: share out the draws, then shrink and explain the failures."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from backproof.diagnosis.findings import SECONDS
from backproof.explore.causes import Cause
from backproof.explore.findings import finding_of, save
from backproof.explore.fitting import Fitting
from backproof.explore.grouping import by_symptom, causes_of
from backproof.explore.judging import Verdict
from backproof.explore.lanes import Lane, Trier
from backproof.explore.subjects import subjects_of
from backproof.results.case import Finding, Result
from backproof.results.run import Report, Search, Shard
from backproof.runner.check import Settings
from backproof.runner.pool import share
from backproof.runner.session import Session
from backproof.runner.shards import take_shard
from backproof.store.suite import Suite
from backproof.system.errors import Refused

LANES = 4
"""Even one op gets so many, so that workers can share it."""
DRAWING = 2 / 3
"""Once there is a failure to shrink, drawing gets this share of the time."""


@dataclass
class _Clock:
    seconds: float
    start: float

    def has(self, share: float = 1.0) -> bool:
        return time.monotonic() - self.start < share * self.seconds


class Exploration:
    """If `execute` raises, `report` still gives the results that were finished."""

    def __init__(
        self, search: Search, settings: Settings, out: Path | None, seconds: float | None = None
    ) -> None:
        self.search, self.settings, self.out = search, settings, out
        self._clock = _Clock(seconds or math.inf, time.monotonic())
        self._lanes = self._plan()
        self.total = sum(lane.due for lane in self._lanes)
        self.results: list[Result] = []
        self._failures: list[Verdict] = []
        self._findings: list[Finding] = []
        self._notes: list[str] = []
        self._blank = Report(backend=settings.backend, scope="training", results=[])

    def _plan(self) -> list[Lane]:
        """Draws go round the lanes, and round the shards."""
        subjects = subjects_of(self.search)
        copies = range(math.ceil(LANES / len(subjects)))
        index, shards = self.settings.shard or (1, 1)
        seed, named = self.search.seed, bool(self.search.ops)
        lanes = [Lane(one, (seed, n), Fitting(insists=named)) for n in copies for one in subjects]
        for place, lane in enumerate(lanes):
            first = (index - 1 - place) % shards
            draws = len(range(place, self.search.cases, len(lanes)))
            lane.numbers, lane.due = count(first, shards), len(range(first, draws, shards))
        return lanes

    def execute(self, progress: Callable[[Result], None] = lambda result: None) -> Report:
        with ExitStack() as stack:
            (start,) = self.settings.openers()
            sessions = [stack.enter_context(start()) for _ in range(self.settings.jobs)]
            first = sessions[0]
            self._blank = replace(
                self._blank,
                scope=first.scope,
                version=first.version,
                ops=first.ops,
                matmul_precision=first.matmul_precision,
                declared_precision=first.matmul_precision,
            )
            while waiting := self._due():
                for verdict in share([], sessions, lambda one, _: self._draw(one, waiting)):
                    self.results.append(verdict.result)
                    self._failures += [verdict] * verdict.result.blocks
                    progress(verdict.result)
            self._explain(sessions)
        return self.report()

    def _due(self) -> deque[Lane]:
        """The lanes with draws to make. Those of a closed lane go to the open ones."""
        if not self._has_time_to_draw():
            if any(lane.due for lane in self._lanes):
                self._notes.append("the time ran out")
            return deque()
        open_lanes = [lane for lane in self._lanes if not lane.is_closed]
        closed = [lane for lane in self._lanes if lane.is_closed]
        spare = sum(lane.due for lane in closed)
        for lane in closed:
            lane.due = 0
        if spare and not open_lanes:
            self._notes.append("every op is declined, or keeps failing")
        for place, lane in enumerate(open_lanes):
            lane.due += len(range(place, spare, len(open_lanes)))
        return deque(lane for lane in open_lanes if lane.due)

    def _has_time_to_draw(self) -> bool:
        return self._clock.has(DRAWING if self._failures else 1)

    def _draw(self, session: Session, waiting: deque[Lane]) -> Iterator[Verdict]:
        while waiting and self._has_time_to_draw():
            try:
                lane = waiting.popleft()
            except IndexError:  # Another worker took the last.
                return
            if verdict := lane.next(Trier(session)):
                yield verdict
            if lane.due and not lane.is_closed:
                waiting.append(lane)

    def _explain(self, sessions: Sequence[Session]) -> None:
        def group(session: Session, symptoms: Iterator[list[Verdict]]) -> Iterator[Cause]:
            for alike in symptoms:
                yield from causes_of(alike, Trier(session), self.search.dtypes, self._clock.has)

        causes = list(share(by_symptom(self._failures), sessions, group))
        seconds = self.settings.diagnosis_seconds
        seconds = SECONDS if seconds is None else seconds
        results = {result.key: result for result in self.results}
        for cause in sorted(causes, key=lambda cause: (-len(cause.others), cause.smallest.size)):
            if self.out:
                try:
                    save(cause, self.out)
                except Refused as refusal:
                    self._notes.append(str(refusal))
            finding, failures = finding_of(cause, sessions[0], seconds / len(causes))
            del results[cause.trail[0].result.key]
            results |= {result.key: result for result in failures}
            self._findings.append(finding)
            self.results = list(results.values())

    def report(self, incomplete: str = "") -> Report:
        redrawn = sum((lane.redrawn for lane in self._lanes), Counter[str]())
        search = replace(
            self.search, redrawn=dict(sorted(redrawn.items())), cut_short="; ".join(self._notes)
        )
        shards: tuple[Shard, ...] = ()
        if self.settings.shard:
            _, shard = take_shard([repr(self.search)], search.dtypes, *self.settings.shard)
            shards = (replace(shard, cases=search.cases),)
        return replace(
            self._blank,
            options=dict(self.settings.options),
            goldens=self.out and str(self.out),
            timeout=self.settings.timeout,
            edition=Suite().editions.latest,
            shards=shards,
            incomplete=incomplete,
            search=search,
            findings=self._findings,
            results=sorted(self.results, key=lambda result: result.key),
        )
