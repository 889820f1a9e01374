"""Group failures by cause, and say what is known of each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from backproof.backends.replay import Replay
from backproof.diagnosis.blame import who
from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Evidence, Failure
from backproof.diagnosis.location import PASSES, where
from backproof.diagnosis.naming import Cause, Naming
from backproof.diagnosis.relations import relation
from backproof.faults import FAULTS
from backproof.model.case import Case
from backproof.ops import OPS
from backproof.ops.recurrent import Recurrent
from backproof.results import Finding, Result

SECONDS = 6.0
"""Processor time for replaying faults. What is left unchecked after it gets no name."""
RERUN_FINDINGS = 3


def diagnose(
    evidence: Evidence,
    rerun: Callable[[Case, str], Replay] | None = None,
    seconds: float = SECONDS,
) -> tuple[list[Finding], dict[tuple[str, str], str]]:
    """Return the findings, the largest first, and the fault id of each result that has one."""
    causes, unexplained = Naming(evidence, list(FAULTS.values()), seconds).run()
    conditions = Conditions(evidence)
    groups: list[tuple[list[Failure], Cause | None]] = [
        (c.confirmed + c.presumed, c) for c in causes
    ]
    groups += [(group, None) for group in _group(unexplained, conditions)]
    groups.sort(key=lambda pair: -len(pair[0]))

    findings, reruns = [], 0
    for failures, cause in groups:
        lead = failures[0]
        finding = Finding(
            title=_title(failures),
            where=where(lead),
            what=f"{lead.tensor} {related}" if (related := relation(lead)) else "",
            when=conditions.of(failures).describe(),
            results=[failure.result.key for failure in failures],
        )
        if rerun and reruns < RERUN_FINDINGS and (blame := who(lead, rerun)):
            finding, reruns = replace(finding, who=blame), reruns + 1
        findings.append(_named(finding, cause) if cause else finding)
    findings += _by_message(evidence.others)
    names = {
        f.result.key: c.faults[0].id for c in causes if len(c.faults) == 1 for f in c.confirmed
    }
    return sorted(findings, key=lambda finding: -len(finding.results)), names


def _title(failures: Sequence[Failure]) -> str:
    kinds = list(dict.fromkeys(failure.subject for failure in failures))
    listed = ", ".join(kinds[:4]) + (f" and {len(kinds) - 4} more" if kinds[4:] else "")
    return f"{PASSES[failures[0].phase]} is wrong in {listed}"


def _named(finding: Finding, cause: Cause) -> Finding:
    ids = tuple(fault.id for fault in cause.faults)
    if len(ids) > 1:
        what = "\n".join(f"{fault.id}: {fault.explanation} {fault.hint}" for fault in cause.faults)
        return replace(finding, faults=ids, what=f"these faults fit equally well:\n{what}")
    (fault,) = cause.faults
    unchecked = f" ({len(cause.presumed)} similar failures were not checked against it.)"
    what = fault.explanation + (unchecked if cause.presumed else "")
    return replace(finding, title=fault.id, faults=ids, what=what, hint=fault.hint)


def _group(failures: Sequence[Failure], conditions: Conditions) -> Iterator[list[Failure]]:
    """By pass and op; but one pass's failures stay together if they have one relation or trait."""
    phases: dict[str, dict[str, list[Failure]]] = defaultdict(lambda: defaultdict(list))
    for failure in failures:
        recurrent = issubclass(OPS.get(failure.subject, object), Recurrent)
        phases[failure.phase]["recurrent" if recurrent else failure.subject].append(failure)
    for by_subject in phases.values():
        merged: dict[str, list[Failure]] = defaultdict(list)
        everything = [failure for group in by_subject.values() for failure in group]
        condition = conditions.of(everything) if len(by_subject) > 1 else None
        for subject, group in by_subject.items():
            shared = condition and condition.traits and not condition.passed
            merged["" if shared else relation(group[0]) or subject] += group
        yield from (sorted(group, key=lambda failure: failure.size) for group in merged.values())


def _by_message(results: Sequence[Result]) -> Iterator[Finding]:
    """Errors, crashes and missing tensors, grouped by their message without its numbers."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: (len(result.case), result.key)):
        gist = result.message.partition("\n")[0][:200]
        gist = "wrong values" if result.divergence else re.sub(r"0x[0-9a-f]+|\d+", "N", gist)
        groups[result.status, gist].append(result)
    for (status, gist), group in groups.items():
        text = gist if group[0].divergence else group[0].message.partition("\n")[0][:200]
        yield Finding(title=f"{status}: {text}", results=[result.key for result in group])
