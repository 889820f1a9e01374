"""Measure a golden set's power: run each catalogued fault against it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from backproof.backends.numpy import NumpyBackend
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.diagnosis.matching import predict
from backproof.faults import FAULTS, LARGE_FAULTS
from backproof.faults.fault import Fault
from backproof.interface.replay import Replay, replay
from backproof.judge.comparison import judge
from backproof.model.golden import Golden
from backproof.results.case import Result
from backproof.runner.pool import call_each
from backproof.runner.worker import Lost, Worker
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.tensors.dtypes import HALF

FORMAT = 1
ALL_FAULTS = FAULTS | LARGE_FAULTS


class Audited(Struct, frozen=True, kw_only=True):
    id: str
    status: str
    """`caught`, `missed`, or `inapplicable` if no case runs the code that has the bug."""
    dtypes: tuple[str, ...]
    applies_to: int
    caught_by: int
    margin: float | None
    """The largest finite error over tolerance, in any case."""
    diagnosed: bool
    """Whether diagnosis names this fault, and no other."""
    misdiagnosed: list[str]
    margins: dict[str, float]
    """For each case that catches it, the error over tolerance; infinite for NaN or a shape."""


class _Remembering(Suite):
    """Every fault reads every golden, and the diagnosis reads them again."""

    def load(self, id: str) -> Golden:
        return super().load(id) if id in self.large.members else self._small(id)

    @cache  # noqa: B019 (a worker has one suite, for as long as it lives)
    def _small(self, id: str) -> Golden:
        return super().load(id)


class Auditor:
    """Takes the small cases fault by fault. A large one is computed once, and meets all faults."""

    def __init__(self, folder: Path, ids: Sequence[str], dtypes: Sequence[str]) -> None:
        self.suite, self.ids, self.dtypes = _Remembering(folder), ids, dtypes

    def try_large(self, id: str) -> dict[str, list[Result]]:
        golden = self.suite.load(id)
        self._confirm(golden)
        return {
            fault.id: [result for result, faulty in self._try(fault, golden) if faulty]
            for fault in ALL_FAULTS.values()
        }

    def audit(self, id: str, on_large: Sequence[Result] = ()) -> Audited:
        fault = ALL_FAULTS[id]
        dtypes, results = self._dtypes(fault), list(on_large)
        evidence = Evidence(self.suite, planted=id)
        for golden in map(self.suite.load, self.ids):
            for result, faulty in self._try(fault, golden):
                results += [result] if faulty else []
                if faulty and result.status == "fail":  # a fault that raises needs no golden
                    evidence.add_failure(result, golden, faulty)
                elif result.status == "pass":
                    evidence.passes.append(result)
        applicable = {result.case for result in results}
        margins: dict[str, float] = {}
        for result in (result for result in results if result.status == "fail"):
            margins[result.case] = max(_margin(result), margins.get(result.case, 0))
        rerun = None
        if margins and not evidence.failures:
            result = max((result for result in on_large if result.status == "fail"), key=_margin)
            golden, rerun = self.suite.load(result.case), partial(replay, fault.backend())
            evidence.add_failure(result, golden, rerun(golden.case, result.dtype))
        names = set(diagnose(evidence, rerun, seconds=math.inf, search=False)[1].values())
        return Audited(
            id=id,
            status="caught" if margins else "missed" if applicable else "inapplicable",
            dtypes=dtypes,
            applies_to=len(applicable),
            caught_by=len(margins),
            margin=max(filter(math.isfinite, margins.values()), default=None),
            diagnosed=names == {id},
            misdiagnosed=sorted(names - {id}),
            margins=margins,
        )

    def check_reference(self) -> None:
        for golden in map(self.suite.load, self.ids):
            self._confirm(golden)

    def _confirm(self, golden: Golden) -> None:
        """A golden that the faultless backend fails would seem to catch every fault."""
        for dtype in (dtype for dtype in self.dtypes if dtype in golden.dtypes):
            result = judge(golden, replay(NumpyBackend(), golden.case, dtype), dtype)
            if result.status != "pass":
                raise BackproofError(
                    f"the NumPy backend does not pass {result.case} in {dtype}, so no audit "
                    f"can be made: {result.message}"
                )

    def _try(self, fault: Fault, golden: Golden) -> Iterator[tuple[Result, Replay | None]]:
        """Where the fault does not apply, the case passes and there is no replay."""
        for dtype in (dtype for dtype in self._dtypes(fault) if dtype in golden.dtypes):
            faulty = predict(fault, golden, dtype)
            passed = Result(golden.case.id, dtype, "pass")
            yield judge(golden, faulty, dtype) if faulty else passed, faulty

    def _dtypes(self, fault: Fault) -> tuple[str, ...]:
        """A fault that exists only in 16 bits is run there, whatever was asked."""
        asked = tuple(dtype for dtype in self.dtypes if dtype in fault.dtypes)
        return asked or (fault.dtypes if set(fault.dtypes) <= set(HALF) else ())


def _margin(result: Result) -> float:
    return math.inf if result.worst is None else result.worst


def audit(
    suite: Suite,
    ids: Sequence[str],
    dtypes: Sequence[str],
    jobs: int,
    progress: Callable[[str], None] = lambda id: None,
) -> list[Audited]:
    """`progress` hears of each large case, and then of each fault."""
    small = [id for id in ids if id not in suite.large.members]
    start = partial(Worker, "the audit", f"{__name__}:Auditor", suite.folder, small, dtypes)

    def answers(calls: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        found = {}
        for id, answer in call_each(start, jobs, calls):
            if isinstance(answer, Lost):
                raise BackproofError(f"auditing {id or 'the reference'}: {answer}")
            if id:
                found[id] = answer
                progress(id)
        return found

    large = answers({id: ("try_large", id) for id in ids if id in suite.large.members})
    calls = {
        fault: ("audit", fault, [result for id in sorted(large) for result in large[id][fault]])
        for fault in (ALL_FAULTS if large else FAULTS)
    }
    audited = answers({"": ("check_reference",), **calls})
    return [audited[id] for id in calls]
