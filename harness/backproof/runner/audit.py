"""Measure a golden set's power: run each catalogued fault against it."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from msgspec import Struct

from backproof.backends.numpy import NumpyBackend
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.diagnosis.matching import predict
from backproof.faults import FAULTS
from backproof.faults.fault import Fault
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.golden import Golden
from backproof.results.case import Result
from backproof.runner.pool import call_each
from backproof.runner.worker import Lost, Worker
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.tensors.dtypes import HALF

FORMAT = 1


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

    @cache  # noqa: B019 (a worker has one suite, for as long as it lives)
    def load(self, id: str) -> Golden:
        return super().load(id)


class Auditor:
    def __init__(self, folder: Path, ids: Sequence[str], dtypes: Sequence[str]) -> None:
        self.suite, self.ids, self.dtypes = _Remembering(folder), ids, dtypes

    def audit(self, id: str) -> Audited:
        fault = FAULTS[id]
        dtypes, evidence = self._dtypes(fault), Evidence(self.suite)
        applicable: set[str] = set()
        margins: dict[str, float] = {}
        for golden in map(self.suite.load, self.ids):
            for dtype in (dtype for dtype in dtypes if dtype in golden.dtypes):
                result = Result(golden.case.id, dtype, "pass")
                if (faulty := predict(fault, golden, dtype)) is not None:
                    applicable.add(result.case)
                    result = judge(golden, faulty, dtype)
                    if result.status == "fail":  # a fault that raises needs no golden
                        margin = math.inf if result.worst is None else result.worst
                        margins[result.case] = max(margin, margins.get(result.case, 0))
                        evidence.add_failure(result, golden, faulty)
                if result.status == "pass":
                    evidence.passes.append(result)
        names = set(diagnose(evidence, seconds=math.inf)[1].values())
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
        """A golden that the faultless backend fails would seem to catch every fault."""
        backend = NumpyBackend()
        for golden in map(self.suite.load, self.ids):
            for dtype in (dtype for dtype in self.dtypes if dtype in golden.dtypes):
                result = judge(golden, replay(backend, golden.case, dtype), dtype)
                if result.status != "pass":
                    raise BackproofError(
                        f"the NumPy backend does not pass {result.case} in {dtype}, so no audit "
                        f"can be made: {result.message}"
                    )

    def _dtypes(self, fault: Fault) -> tuple[str, ...]:
        """A fault that exists only in 16 bits is run there, whatever was asked."""
        asked = tuple(dtype for dtype in self.dtypes if dtype in fault.dtypes)
        return asked or (fault.dtypes if set(fault.dtypes) <= set(HALF) else ())


def audit(
    suite: Suite,
    ids: Sequence[str],
    dtypes: Sequence[str],
    jobs: int,
    progress: Callable[[str], None] = lambda id: None,
) -> list[Audited]:
    start = partial(Worker, "the audit", f"{__name__}:Auditor", suite.folder, ids, dtypes)
    calls = {id: ("audit", id) if id else ("check_reference",) for id in (None, *FAULTS)}
    audited = {}
    for id, answer in call_each(start, jobs, calls):
        if isinstance(answer, Lost):
            raise BackproofError(f"auditing {id or 'the reference'}: {answer}")
        if id:
            audited[id] = answer
            progress(id)
    return [audited[id] for id in FAULTS]
