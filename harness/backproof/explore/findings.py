"""Turn a cause into a finding and a golden."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.explore.causes import Cause
from backproof.explore.choices import listed
from backproof.explore.judging import Verdict, whole_golden
from backproof.results.case import Finding, Result
from backproof.runner.session import Session
from backproof.store.codec import decode, encode
from backproof.store.suite import Suite
from backproof.system.errors import Refused

STUDIED = 4
"""How many of a cause's other failures the diagnosis gets."""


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
    smallest, failures = cause.smallest, [cause.smallest, *cause.others]
    results = [session.explain_crash(smallest.result, smallest.draft.case)]
    results += [verdict.result for verdict in cause.others]
    studied = sorted(cause.others, key=lambda verdict: verdict.draft.outline.elements)[:STUDIED]
    finding, fault = _diagnosed(
        [smallest, *(studied or cause.trail[-3:-1])], cause, session, seconds
    )

    dtypes = ", ".join(sorted({verdict.result.dtype for verdict in failures}))
    shrunk = "shrunk to" if cause.is_shrunk else "there was no time to shrink it beyond"
    lines = [f"{shrunk} {listed(smallest.draft.values)}; seen in {dtypes}", *cause.boundaries]
    for name, words in cause.needs.items():
        lines += [f"also fails with {name}={','.join(words[1:])}"] if words and words[1:] else []
    results[0] = replace(results[0], diagnosis=fault)
    return replace(finding, when="\n".join(lines), results=[r.key for r in results]), results


def _diagnosed(
    failures: list[Verdict], cause: Cause, session: Session, seconds: float
) -> tuple[Finding, str | None]:
    goldens = {verdict.result.case: verdict.golden for verdict in (*failures, *cause.passes)}
    evidence = Evidence(Suite(), session.scope, goldens=goldens)
    evidence.passes = [verdict.result for verdict in cause.passes]
    for verdict in failures:
        evidence.add_failure(verdict.result, verdict.golden, verdict.replay)
    findings, names = diagnose(evidence, session.replay, seconds)
    key = failures[0].result.key
    return next(finding for finding in findings if key in finding.results), names.get(key)
