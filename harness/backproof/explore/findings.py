"""Turn a cause into a finding and a golden."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.diagnosis.location import where
from backproof.diagnosis.mishaps import attempt
from backproof.explore.causes import Cause
from backproof.explore.choices import listed, shown
from backproof.explore.judging import Verdict, whole_golden
from backproof.results.case import Finding, Result
from backproof.runner.session import Session
from backproof.store.codec import decode, encode
from backproof.store.suite import Suite
from backproof.system.errors import Refused

STUDIED, TELLING = 5, 8
"""How many of a cause's failures the diagnosis gets, and the least size of their wrong tensors."""


def save(cause: Cause, folder: Path) -> None:
    """Write the smallest failure that the recorder would accept. The trail then ends with it."""
    while True:
        with suppress(Refused):
            golden = whole_golden(cause.smallest)
            if cause.smallest.golden.dtypes[0] in golden.dtypes:
                decode(data := encode(golden))
                Suite(folder).save(golden.case.id, data)
                return
        if not cause.trail[1:]:
            raise Refused(f"{cause.smallest.result.case} fails, but cannot be made a golden")
        cause.trail.pop()


def finding_of(cause: Cause, session: Session, seconds: float) -> tuple[Finding, list[Result]]:
    """The smallest failure takes the place of the draw that it was shrunk from."""
    smallest = cause.smallest
    finding, fault = _diagnosed(cause, session, seconds)
    first = replace(session.explain_crash(smallest.result, smallest.draft.case), diagnosis=fault)
    results = [first, *map(_with_choices, cause.others)]
    if (failure := smallest.failure).first:
        finding = replace(finding, where=attempt(where, failure))
    return replace(finding, when=_when(cause), results=[r.key for r in results]), results


def _with_choices(verdict: Verdict) -> Result:
    return replace(verdict.result, message=f"{verdict.result.message}\n{verdict.draft.case.about}")


def _when(cause: Cause) -> str:
    draft, failures = cause.smallest.draft, (cause.smallest, *cause.others)
    needs = [
        f"{name}={','.join(words or [shown(draft.values.get(name))])}"
        for name, words in cause.needs.items()
    ]
    dtypes = ", ".join(sorted({verdict.result.dtype for verdict in failures}))
    shrunk = "shrunk to" if cause.is_shrunk else "there was no time to shrink it beyond"
    lines = [f"needs {' and '.join(needs)}"] if needs and cause.is_shrunk else []
    return "\n".join(
        [*lines, *cause.boundaries, f"{shrunk} {listed(draft.values)}; seen in {dtypes}"]
    )


def _diagnosed(cause: Cause, session: Session, seconds: float) -> tuple[Finding, str | None]:
    """In a tiny tensor, too many bugs give the same numbers, so larger ones are studied."""

    def telling(verdict: Verdict) -> bool:
        first = verdict.failure.first
        return first is None or first[0].expected.size >= TELLING

    failures = sorted([*cause.trail, *cause.others], key=lambda one: one.draft.outline.elements)
    studied = (list(filter(telling, failures)) or failures)[:STUDIED]
    goldens = {verdict.result.case: verdict.golden for verdict in (*studied, *cause.passes)}
    evidence = Evidence(Suite(), session.scope, goldens=goldens)
    evidence.passes = [verdict.result for verdict in cause.passes]
    for verdict in studied:
        evidence.add_failure(verdict.result, verdict.golden, verdict.replay)
    findings, faults = diagnose(evidence, session.replay, seconds)
    return findings[0], faults.get(findings[0].results[0])
