"""Group failures by cause, and say what is known of each."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from backproof.diagnosis.blame import check_own_gradients
from backproof.diagnosis.budget import Budget
from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Evidence, Failure, evenly
from backproof.diagnosis.large import shrink_failures, with_sizes
from backproof.diagnosis.location import PASSES, where
from backproof.diagnosis.loss import blame_loss
from backproof.diagnosis.mishaps import attempt, mishap
from backproof.diagnosis.naming import Cause, Naming
from backproof.diagnosis.precision import low_precision
from backproof.diagnosis.relations import relation
from backproof.diagnosis.search.explaining import Explaining
from backproof.diagnosis.search.explanation import Explanation
from backproof.faults import FAULTS, LARGE_FAULTS
from backproof.interface.replay import Replay
from backproof.model.case import Case
from backproof.ops import LOSSES, OPS
from backproof.results.case import Finding, Result
from backproof.system.text import without_numbers
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import role_of
from backproof.tensors.roles import Phase

SECONDS = 15.0
"""Processor time for the whole diagnosis. What is left unchecked after it gets no cause."""
SHRINKING, NAMING = 0.55, 0.4
"""The most that shrinking large cases and replaying the catalogue may take, as shares of that."""
LEAST_NAMING = 2.0
"""Of a short time, the catalogue comes first for this many seconds."""
EXPLAINING, RERUNNING = 0.75, 0.8
"""The shares by which the search for causes and the reruns end. The rest is for describing."""
RERUN_FINDINGS = 3
SAMPLED = 6
ROUNDING = 100
"""A few times a tensor's tolerance can be this many times that of its small elements."""

Group = tuple[list[Failure], Cause | Explanation | None]


def diagnose(
    evidence: Evidence,
    rerun: Callable[[Case, str], Replay] | None = None,
    seconds: float = SECONDS,
    *,
    search: bool = True,
) -> tuple[list[Finding], dict[tuple[str, str], str]]:
    """Return the findings, the largest first, and the fault id of each result that has one.

    Never raises. A part that cannot be worked out says so in its place, and the others still come.
    Without `search`, only the catalogue is tried.
    """
    conditions, budget = Conditions(evidence), Budget(seconds)
    with np.errstate(all="ignore"):  # wrong numbers may be of any size
        with budget.waiting():
            shrunk = shrink_failures(evidence, rerun, budget.until(SHRINKING))
        groups, rounding, note = _by_cause(evidence, conditions, budget, search)
        findings, reruns = [rounding] if rounding else [], 0
        for failures, cause in groups:
            finding = _finding(failures, cause, conditions, note)
            if rerun and (len(findings) < RERUN_FINDINGS or budget.until(RERUNNING)):
                with budget.waiting():
                    if reruns < RERUN_FINDINGS:
                        who = attempt(check_own_gradients, failures[0], rerun)
                        finding, reruns = replace(finding, who=who), reruns + bool(who)
                    finding = _with_loss(finding, failures, cause, rerun)
            findings.append(finding)
        findings = [with_sizes(finding, shrunk) for finding in findings]
        findings += _by_message(evidence, conditions)
    names = {
        failure.result.key: cause.faults[0].id
        for _, cause in groups
        if isinstance(cause, Cause) and len(cause.faults) == 1
        for failure in cause.confirmed
    }
    return sorted(findings, key=lambda finding: -len(finding.results)), names


def _by_cause(
    evidence: Evidence, conditions: Conditions, budget: Budget, search: bool
) -> tuple[list[Group], Finding | None, str]:
    """The groups, the largest first; any finding of low precision; and what went wrong."""
    causes: list[Cause] = []
    unexplained, note = evidence.failures, ""
    try:
        large = any(f.result.case in evidence.suite.large.members for f in evidence.failures)
        catalogue = [*(LARGE_FAULTS.values() if large else ()), *FAULTS.values()]
        naming = min(budget.until(EXPLAINING), max(NAMING * budget.seconds, LEAST_NAMING))
        # The catalogue knows nothing of a user's own op.
        if any(kind not in ("function", "custom") for f in unexplained for kind in f.result.uses):
            causes, unexplained = Naming(evidence, catalogue, naming).run()
    except Exception as error:
        note = mishap(error)
    groups: list[Group] = [(cause.confirmed + cause.presumed, cause) for cause in causes]
    rounding = None
    try:
        if rounding := low_precision(unexplained):
            unexplained = [f for f in unexplained if f.result.key not in rounding.results]
    except Exception as error:
        note = note or mishap(error)
    try:
        if search and unexplained:
            explaining = Explaining(evidence, conditions, budget.until(EXPLAINING))
            explained, unexplained = explaining.run(unexplained)
            groups += [(one.failures + one.presumed, one) for one in explained]
    except Exception as error:
        note = note or mishap(error)
    try:
        groups += [(group, None) for group in _group(unexplained, conditions)]
    except Exception as error:
        note = note or mishap(error)
        families: dict[str, list[Failure]] = defaultdict(list)
        for failure in unexplained:
            families[failure.result.family].append(failure)
        groups += [(group, None) for group in families.values()]
    return sorted(groups, key=lambda group: -len(group[0])), rounding, note


def _finding(
    failures: Sequence[Failure],
    cause: Cause | Explanation | None,
    conditions: Conditions,
    note: str,
) -> Finding:
    what = attempt(lambda: _general(_what, failures) or _rounding(failures))
    finding = Finding(
        title=attempt(_title, failures),
        where=attempt(_general, where, failures),
        what="\n".join(dict.fromkeys(filter(None, [what, note]))),
        when=attempt(lambda: conditions.of(failures).describe()),
        results=[failure.result.key for failure in failures],
    )
    if isinstance(cause, Explanation):
        return _explained(finding, cause, attempt(_general, _what, failures))
    return _named(finding, cause) if cause else finding


def _title(failures: Sequence[Failure]) -> str:
    return _wrong_in(failures[0].phase, list(dict.fromkeys(map(_subject_name, failures))))


def _wrong_in(phase: Phase, kinds: Sequence[str]) -> str:
    listed = ", ".join(kinds[:4]) + (f" and {len(kinds) - 4} more" if kinds[4:] else "")
    return f"{PASSES[phase]} is wrong in {listed}"


def _subject_name(failure: Failure) -> str:
    """A user's own op or optimizer goes by the name in its options."""
    own = {"function": failure.node, "custom": failure.golden.case.optimizer}.get(failure.subject)
    return str(own.options["name"]) if own else failure.subject


def _explained(finding: Finding, cause: Explanation, what: str) -> Finding:
    title = _wrong_in(cause.hypothesis.phase, sorted(cause.hypothesis.subjects))
    return replace(finding, title=title, what=what, why=attempt(cause.describe))


def _with_loss(
    finding: Finding,
    failures: Sequence[Failure],
    cause: Cause | Explanation | None,
    rerun: Callable[[Case, str], Replay],
) -> Finding:
    """If the loss is to blame, a change to a layer gives the same numbers only by accident."""
    blamed = blame_loss(finding, failures, rerun)
    in_layer = isinstance(cause, Explanation) and not cause.hypothesis.subjects & LOSSES.keys()
    return replace(blamed, why="") if in_layer and blamed != finding else blamed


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
    if len(set(map(without_numbers, gists))) == 1:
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
            related = without_numbers(attempt(relation, group[0]))
            likeness = role_of(group[0].tensor), related or kind
            merged[None if shared else likeness] += group
        yield from (sorted(group, key=lambda failure: failure.size) for group in merged.values())


def _by_message(evidence: Evidence, conditions: Conditions) -> Iterator[Finding]:
    """Errors, crashes and missing tensors, grouped by their message without its numbers."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in sorted(evidence.others, key=lambda result: (len(result.case), result.key)):
        gist = result.message.partition("\n")[0][:200]
        gist = "wrong values" if result.divergence else without_numbers(gist)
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
