"""Hold a run's results to a baseline."""

from collections.abc import Sequence

from msgspec.structs import replace

from backproof.gate.baseline import Baseline
from backproof.report import Report
from backproof.results import Result
from backproof.store.suite import matches


def apply_baseline(report: Report, baseline: Baseline, ids: Sequence[str]) -> Report:
    """`ids` is the whole suite: an entry for cases outside this run is not a dead one."""
    return replace(
        report,
        baseline=str(baseline.path),
        problems=[*narrowed(baseline, report.scope), *dead_globs(baseline, ids)],
        results=[gated(result, baseline) for result in report.results],
    )


def gated(result: Result, baseline: Baseline) -> Result:
    """Mark a result as `expected` or `unexpected`. A pass that no strict entry lists is neither."""
    listed = [pair for pair in baseline.entries if pair[0].covers(result.case, result.dtype)]
    for entry, block in listed:
        if result.status in entry.status:
            return replace(result, gate="expected", reason=entry.reason)
        if result.status == "pass" and entry.strict:
            reason = (
                f"now passes, but {baseline.path}, line {block.line}, expects "
                f"{' or '.join(entry.status)}. Run --update-baseline, or set strict = false."
            )
            return replace(result, gate="unexpected", reason=reason)
    if result.status == "pass":
        return result
    reason = f"{baseline.path} does not list it, so it must pass"
    if listed:
        entry, block = listed[0]
        reason = f"{baseline.path}, line {block.line}, expects {' or '.join(entry.status)}"
    return replace(result, gate="unexpected", reason=reason)


def narrowed(baseline: Baseline, scope: str) -> list[str]:
    if scope in ("training", baseline.scope):
        return []
    return [f"the backend's scope is now {scope}, but {baseline.path} expects {baseline.scope}"]


def dead_globs(baseline: Baseline, ids: Sequence[str]) -> list[str]:
    return [
        f"{baseline.path}, line {block.line_with(glob)}: {glob!r} matches no case in the suite"
        for entry, block in baseline.entries
        for glob in entry.cases
        if entry.strict and not any(matches(id, glob) for id in ids)
    ]
