"""Hold a run's results to a baseline."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from backproof.gate.baseline import Baseline, Entry
from backproof.gate.document import Block
from backproof.gate.extents import worsening
from backproof.gate.globs import IdIndex
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.tensors.dtypes import PRECISIONS

WITHDRAWN = ("PyTorch's Adam adds epsilon to the corrected root",)
"""Why a built-in backend of an earlier release declined cases that it now runs."""


class Gate:
    """`ids` is the whole suite: an entry for cases outside this run is not a dead one."""

    def __init__(self, baseline: Baseline, ids: Sequence[str]) -> None:
        self.baseline, self.index = baseline, IdIndex(ids)
        self._entries: dict[str, list[tuple[Entry, Block]]] = defaultdict(list)
        self._by_op = [pair for pair in baseline.entries if not pair[0].cases]
        for entry, block in baseline.entries:
            for id in self.cases(entry):
                self._entries[id].append((entry, block))

    def cases(self, entry: Entry) -> set[str]:
        return {id for glob in entry.cases for id in self.index.matching(glob)}

    def listing(self, result: Result) -> list[tuple[Entry, Block]]:
        """The entries that cover a result."""
        lacking = [pair for pair in self._by_op if pair[0].lacks(result.uses)]
        entries = [*self._entries.get(result.case, ()), *lacking]
        return [pair for pair in entries if result.dtype in pair[0].dtypes]

    def apply(self, report: Report) -> Report:
        narrowed = self.narrowed(report.scope, report.matmul_precision)
        return replace(
            report,
            baseline=str(self.baseline.path),
            problems=[*narrowed.values(), *self.dead_globs()],
            results=list(map(self.judge, report.results)),
        )

    def blocks(self, result: Result) -> bool:
        return self.judge(result).blocks

    def judge(self, result: Result) -> Result:
        """Mark a result `expected` or `unexpected`, unless it is a plain pass."""
        path, listed = self.baseline.path, self.listing(result)
        for entry, block in listed:
            # The upgrade changed this result, not the backend's author, so it changes no verdict.
            if result.status not in entry.status and _is_withdrawn(entry):
                reason = f"runs since an upgrade, and {path}, line {block.line}, does not gate it"
                passed = result.status == "pass"
                return result if passed else replace(result, gate="expected", reason=reason)
        for entry, block in listed:
            if result.status in entry.status:
                if entry.strict and (worse := self._worsening(result)):
                    reason = f"{path}, line {block.line}, lists it, but it got worse: {worse}"
                    return replace(result, gate="unexpected", reason=reason)
                return replace(result, gate="expected", reason=entry.reason)
            if result.status == "pass" and entry.strict:
                reason = (
                    f"now passes, but {path}, line {block.line}, expects "
                    f"{' or '.join(entry.status)}. Run --update-baseline, or set strict = false."
                )
                return replace(result, gate="unexpected", reason=reason)
        if result.status == "pass":
            return result
        reason = f"{path} does not list it, so it must pass"
        if listed:
            entry, block = listed[0]
            reason = f"{path}, line {block.line}, expects {' or '.join(entry.status)}"
        return replace(result, gate="unexpected", reason=reason)

    def _worsening(self, result: Result) -> str | None:
        known = self.baseline.failures.get(result.key)
        if known is None or result.status != "fail":
            return None
        if result.extent is None:
            return "its error can no longer be measured"
        return worsening(known, result.extent, (result.divergence or result.extent).step)

    def narrowed(self, scope: str, precision: str) -> dict[str, str]:
        """The settings in which the backend is now judged less strictly, each with a message."""
        old, digits = self.baseline, list(PRECISIONS).index
        changes = {
            "scope": (scope, scope not in ("training", old.scope)),
            "matmul_precision": (precision, digits(precision) > digits(old.matmul_precision)),
        }
        return {
            key: f"the backend's {key} is now {now}, but {old.path} expects {getattr(old, key)}"
            for key, (now, looser) in changes.items()
            if looser
        }

    def dead_globs(self) -> list[str]:
        path = self.baseline.path
        return [
            f"{path}, line {block.line_with(glob)}: {glob!r} matches no case in the suite"
            for entry, block in self.baseline.entries
            for glob in entry.cases
            if entry.strict and not self.index.matching(glob)
        ] + [
            f"{path}: [failures] names {case}, which is no case in the suite"
            for case in sorted({case for case, _ in self.baseline.failures} - set(self.index.ids))
        ]


def _is_withdrawn(entry: Entry) -> bool:
    return entry.status == ("unsupported",) and any(text in entry.reason for text in WITHDRAWN)
