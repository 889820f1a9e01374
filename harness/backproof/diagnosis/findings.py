"""Group failures by cause, and say what is known of each."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from backproof.backends.replay import Replay
from backproof.diagnosis.blame import who
from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Evidence, Failure, evenly
from backproof.diagnosis.location import PASSES, where
from backproof.diagnosis.naming import Cause, Naming
from backproof.diagnosis.relations import relation
from backproof.dtypes import HALF
from backproof.faults import FAULTS
from backproof.model.case import Case
from backproof.model.names import role_of
from backproof.ops import OPS
from backproof.ops.recurrent import Recurrent
from backproof.results import Finding, Result

SECONDS = 6.0
"""Processor time for replaying faults. What is left unchecked after it gets no name."""
RERUN_FINDINGS = 3
SAMPLED = 6
ROUNDING = 10
"""In float32, every catalogued fault is over 100 times the tolerance in some case."""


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
            where=_general(where, failures),
            what=_general(_what, failures) or _rounding(failures),
            when=conditions.of(failures).describe(),
            results=[failure.result.key for failure in failures],
        )
        if rerun and reruns < RERUN_FINDINGS and (blame := who(lead, rerun)):
            finding, reruns = replace(finding, who=blame), reruns + 1
        findings.append(_named(finding, cause) if cause else finding)
    findings += _by_message(evidence.others, conditions)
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


def _general(describe: Callable[[Failure], str], failures: Sequence[Failure]) -> str:
    """Describe the first failure, and say so if the others differ. Tensor names may differ."""
    texts = [describe(failure) for failure in evenly(failures, SAMPLED)]
    gists = {re.sub(r"\S+/\S+", "", text) for text in texts}
    if len(gists) == 1 or not texts[0]:
        return texts[0]
    if len(set(map(_without_numbers, gists))) == 1:
        return f"{texts[0]} (in the smallest case; the number varies)"
    return f"{texts[0]} (in the smallest case)"


def _what(failure: Failure) -> str:
    return f"{failure.tensor} {related}" if (related := relation(failure)) else ""


def _rounding(failures: Sequence[Failure]) -> str:
    results = [failure.result for failure in failures]
    worst = max(math.inf if r.worst is None else r.worst for r in results)
    if worst > ROUNDING or any(result.dtype in HALF for result in results):
        return ""
    return (
        f"no error is above {worst:.2g} times the tolerance, so look for rounding first, "
        "such as a difference of nearly equal numbers"
    )


def _without_numbers(text: str) -> str:
    return re.sub(r"0x[0-9a-f]+|-?\d[\d.e+-]*", "N", text)


def _group(failures: Sequence[Failure], conditions: Conditions) -> Iterator[list[Failure]]:
    """By pass and op. Ops stay together if they share a relation or a trait, or are recurrent
    and go wrong alike."""
    phases: dict[str, dict[str, list[Failure]]] = defaultdict(lambda: defaultdict(list))
    for failure in failures:
        phases[failure.phase][failure.subject].append(failure)
    for by_subject in phases.values():
        merged: dict[object, list[Failure]] = defaultdict(list)
        everything = [failure for group in by_subject.values() for failure in group]
        condition = conditions.of(everything) if len(by_subject) > 1 else None
        shared = condition and condition.traits and not condition.passed
        for subject, group in by_subject.items():
            kind = "recurrent" if issubclass(OPS.get(subject, object), Recurrent) else subject
            likeness = role_of(group[0].tensor), _without_numbers(relation(group[0])) or kind
            merged[None if shared else likeness] += group
        yield from (sorted(group, key=lambda failure: failure.size) for group in merged.values())


def _by_message(results: Sequence[Result], conditions: Conditions) -> Iterator[Finding]:
    """Errors, crashes and missing tensors, grouped by their message without its numbers."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: (len(result.case), result.key)):
        gist = result.message.partition("\n")[0][:200]
        gist = "wrong values" if result.divergence else _without_numbers(gist)
        groups[result.status, gist].append(result)
    for (status, gist), group in groups.items():
        text = gist if group[0].divergence else group[0].message.partition("\n")[0][:200]
        condition = conditions.of_results(group)
        when = condition.describe() if condition.traits else ""
        yield Finding(
            title=f"{status}: {text}", when=when, results=[result.key for result in group]
        )
