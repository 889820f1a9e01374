"""Group failures by cause, and say what is known of each."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from backproof.diagnosis.blame import check_own_gradients
from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Evidence, Failure, evenly
from backproof.diagnosis.large import shrink_failures, with_sizes
from backproof.diagnosis.location import PASSES, where
from backproof.diagnosis.loss import blame_loss
from backproof.diagnosis.mishaps import attempt, mishap
from backproof.diagnosis.naming import Cause, Naming
from backproof.diagnosis.precision import low_precision
from backproof.diagnosis.relations import relation
from backproof.faults import FAULTS, LARGE_FAULTS
from backproof.interface.replay import Replay
from backproof.model.case import Case
from backproof.ops import OPS
from backproof.results.case import Finding, Result
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import role_of

SECONDS = 6.0
"""Processor time for replaying faults. What is left unchecked after it gets no name."""
SHRINKING = 5
"""Shrinking large cases may take this many times as long."""
RERUN_FINDINGS = 3
SAMPLED = 6
ROUNDING = 100
"""A few times a tensor's tolerance can be this many times that of its small elements."""

Group = tuple[list[Failure], Cause | None]


def diagnose(
    evidence: Evidence,
    rerun: Callable[[Case, str], Replay] | None = None,
    seconds: float = SECONDS,
) -> tuple[list[Finding], dict[tuple[str, str], str]]:
    """Return the findings, the largest first, and the fault id of each result that has one.

    Never raises. A part that cannot be worked out says so in its place, and the others still come.
    """
    conditions = Conditions(evidence)
    with np.errstate(all="ignore"):  # wrong numbers may be of any size
        shrunk = shrink_failures(evidence, rerun, SHRINKING * seconds)
        groups, rounding, note = _by_cause(evidence, conditions, seconds)
        findings, reruns = [rounding] if rounding else [], 0
        for failures, cause in groups:
            finding = _finding(failures, cause, conditions, note)
            if rerun and reruns < RERUN_FINDINGS:
                finding = replace(finding, who=attempt(check_own_gradients, failures[0], rerun))
                reruns += bool(finding.who)
            findings.append(blame_loss(finding, failures, rerun) if rerun else finding)
        findings = [with_sizes(finding, shrunk) for finding in findings]
        findings += _by_message(evidence, conditions)
    names = {
        failure.result.key: cause.faults[0].id
        for _, cause in groups
        if cause and len(cause.faults) == 1
        for failure in cause.confirmed
    }
    return sorted(findings, key=lambda finding: -len(finding.results)), names


def _by_cause(
    evidence: Evidence, conditions: Conditions, seconds: float
) -> tuple[list[Group], Finding | None, str]:
    """The groups, the largest first; any finding of low precision; and what went wrong."""
    causes: list[Cause] = []
    unexplained, note = evidence.failures, ""
    try:
        large = any(f.result.case in evidence.suite.large.members for f in evidence.failures)
        catalogue = [*(LARGE_FAULTS.values() if large else ()), *FAULTS.values()]
        # The catalogue knows nothing of a user's own op.
        if any(kind not in ("function", "custom") for f in unexplained for kind in f.result.uses):
            causes, unexplained = Naming(evidence, catalogue, seconds).run()
    except Exception as error:
        note = mishap(error)
    groups: list[Group] = [(cause.confirmed + cause.presumed, cause) for cause in causes]
    rounding = None
    try:
        if rounding := low_precision(unexplained):
            unexplained = [f for f in unexplained if f.result.key not in rounding.results]
        groups += [(group, None) for group in _group(unexplained, conditions)]
    except Exception as error:
        note = note or mishap(error)
        families: dict[str, list[Failure]] = defaultdict(list)
        for failure in unexplained:
            families[failure.result.family].append(failure)
        groups += [(group, None) for group in families.values()]
    return sorted(groups, key=lambda group: -len(group[0])), rounding, note


def _finding(
    failures: Sequence[Failure], cause: Cause | None, conditions: Conditions, note: str
) -> Finding:
    what = attempt(lambda: _general(_what, failures) or _rounding(failures))
    finding = Finding(
        title=attempt(_title, failures),
        where=attempt(_general, where, failures),
        what="\n".join(dict.fromkeys(filter(None, [what, note]))),
        when=attempt(lambda: conditions.of(failures).describe()),
        results=[failure.result.key for failure in failures],
    )
    return _named(finding, cause) if cause else finding


def _title(failures: Sequence[Failure]) -> str:
    kinds = list(dict.fromkeys(map(_subject_name, failures)))
    listed = ", ".join(kinds[:4]) + (f" and {len(kinds) - 4} more" if kinds[4:] else "")
    return f"{PASSES[failures[0].phase]} is wrong in {listed}"


def _subject_name(failure: Failure) -> str:
    """A user's own op or optimizer goes by the name in its options."""
    own = {"function": failure.node, "custom": failure.golden.case.optimizer}.get(failure.subject)
    return str(own.options["name"]) if own else failure.subject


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
    bound = math.ceil(worst) if worst > 10 else math.ceil(10 * worst) / 10
    return (
        f"no error is above {bound:g} times the tolerance, so look for rounding first, "
        "such as a difference of nearly equal numbers"
    )


def _without_numbers(text: str) -> str:
    return re.sub(r"0x[0-9a-f]+|-?\d[\d.e+-]*", "N", text)


def _group(failures: Sequence[Failure], conditions: Conditions) -> Iterator[list[Failure]]:
    """By pass and op. Ops stay together if they share a relation or a trait, or are of one family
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
            kind = (OPS[subject].family if subject in OPS else "") or subject
            related = _without_numbers(attempt(relation, group[0]))
            likeness = role_of(group[0].tensor), related or kind
            merged[None if shared else likeness] += group
        yield from (sorted(group, key=lambda failure: failure.size) for group in merged.values())


def _by_message(evidence: Evidence, conditions: Conditions) -> Iterator[Finding]:
    """Errors, crashes and missing tensors, grouped by their message without its numbers."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in sorted(evidence.others, key=lambda result: (len(result.case), result.key)):
        gist = result.message.partition("\n")[0][:200]
        gist = "wrong values" if result.divergence else _without_numbers(gist)
        groups[result.status, gist].append(result)
    for (status, gist), group in groups.items():
        text = gist if group[0].divergence else group[0].message.partition("\n")[0][:200]
        keys = [result.key for result in group]
        yield Finding(
            title=f"{status}: {text}",
            what=next(filter(None, map(evidence.mishaps.get, keys)), ""),
            when=attempt(_shared_traits, group, conditions),
            results=keys,
        )


def _shared_traits(results: Sequence[Result], conditions: Conditions) -> str:
    condition = conditions.of_results(results)
    return condition.describe() if condition.traits else ""
