"""Measure what a run could have caught, and what keeps the backend from the other cases."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache

from backproof.diagnosis.matching import predict
from backproof.faults import FAULTS, LARGE_FAULTS
from backproof.faults.fault import Fault
from backproof.interface.replay import Replay
from backproof.judge.targets import Target, targets
from backproof.model.case import Case
from backproof.model.features import kinds_of, missing_features
from backproof.model.golden import Golden
from backproof.model.spec import refusals
from backproof.results.case import Result
from backproof.results.coverage import Coverage, Obstacle, Uncaught
from backproof.results.reach import needed
from backproof.results.run import Report
from backproof.store.suite import Suite

Key = tuple[str, str]
Load = Callable[[str], Golden]


def measure_coverage(
    suite: Suite, report: Report, features: Collection[str], given: Mapping[Key, Collection[str]]
) -> Coverage:
    """`given` has the names of the tensors that the backend yielded in each compared case."""
    small = cache(suite.load)

    def load(id: str) -> Golden:
        return suite.load(id) if id in suite.large.members else small(id)

    # Faults are sought in the whole suite, or a narrow selection would seem to miss none.
    uses = {result.case: result.uses for result in report.results}
    needs = {id: needed(uses.get(id) or kinds_of(load(id).case), report.scope) for id in suite.ids}
    own = [id for id, ops in needs.items() if ops and ops <= report.reach.ops]
    own.sort(key=lambda id: suite.path(id).stat().st_size)
    faults, uncaught = _uncaught(own, load, report, given)
    obstacles, next_op = _what_blocks(load, report, features)
    return Coverage(obstacles=obstacles, next_op=next_op, faults=faults, uncaught=uncaught)


def _uncaught(
    own: Sequence[str], load: Load, report: Report, given: Mapping[Key, Collection[str]]
) -> tuple[int, list[Uncaught]]:
    """`own` are the small cases that need only the backend's ops, the cheapest first."""
    dtypes = sorted({dtype for _, dtype in given})
    faults = [
        fault
        for fault in (FAULTS | LARGE_FAULTS).values()
        if set(dtypes) & set(fault.dtypes) and any(fault.applies(load(id).case) for id in own)
    ]
    order = {id: number for number, id in enumerate(own)}
    ran = sorted(given, key=lambda key: (order.get(key[0], len(own)), key))
    caught, reached = _try_faults(faults, ran, load, report, given)
    missed = [fault for fault in faults if fault.id not in caught]
    idle = [(id, d) for id in own for d in dtypes if d in load(id).dtypes and (id, d) not in given]
    elsewhere, _ = _try_faults([f for f in missed if f.id in FAULTS], idle, load, report, {})
    return len(faults), [
        Uncaught(f.id, f.id in reached, f.id in LARGE_FAULTS, elsewhere.get(f.id)) for f in missed
    ]


def _what_blocks(
    load: Load, report: Report, features: Collection[str]
) -> tuple[list[Obstacle], Obstacle | None]:
    """The obstacles within the backend's ops, and the op that would add most cases."""
    dtypes = {result.dtype for result in report.reach.own}
    declined = [r for r in report.results if r.status == "unsupported" and r.dtype in dtypes]
    said = {result.message for result in declined}

    def obstacles(result: Result, new_ops: set[str]) -> set[str]:
        return _obstacles(result, load(result.case).case, new_ops, features, said)

    waiting = defaultdict(list)
    for result in declined:
        if len(lacking := needed(result.uses, report.scope) - report.reach.ops) == 1:
            waiting[lacking.pop()].append(result)
    best = Obstacle("", 0, 0)
    for op, results in sorted(waiting.items(), key=lambda item: -len(item[1])):
        if len(results) > best.alone:  # which spares reading most of the suite
            alone = sum(not obstacles(result, {op}) for result in results)
            best = Obstacle(op, len(results), alone) if alone > best.alone else best
    within = [obstacles(r, set()) for r in report.reach.own if r.status == "unsupported"]
    return _counted(within), best if best.alone else None


def _try_faults(
    faults: Sequence[Fault],
    runs: Iterable[Key],
    load: Load,
    report: Report,
    given: Mapping[Key, Collection[str]],
) -> tuple[dict[str, str], set[str]]:
    """Return the first case that catches each fault, and the faults that any case reaches.

    An optional tensor catches nothing unless the backend gives it.
    """
    caught: dict[str, str] = {}
    reached: set[str] = set()
    for id, dtype in runs:
        if not (left := [fault for fault in faults if fault.id not in caught]):
            break
        golden, names, wanted = load(id), given.get((id, dtype), ()), None
        for fault in left:
            if faulty := predict(fault, golden, dtype):
                reached.add(fault.id)
                wanted = wanted or [
                    target
                    for target in targets(golden, dtype, report.scope, report.tolerance)
                    if target.required or target.name in names
                ]
                if any(_wrong(target, faulty) for target in wanted):
                    caught[fault.id] = id
    return caught, reached


def _wrong(target: Target, faulty: Replay) -> bool:
    value = faulty.steps.get(target.step, {}).get(target.name)
    if value is None:
        return target.required and not faulty.status
    return value.shape != target.expected.shape or target.worst(value) > 1


def _obstacles(
    result: Result, case: Case, new_ops: set[str], features: Collection[str], said: set[str]
) -> set[str]:
    """A backend gives only its first reason. What it refused in other cases holds here too."""
    missing = {f"the feature {name}" for name in set(missing_features(case, features)) - new_ops}
    found = missing | said.intersection(_possible_refusals(case))
    return found if missing or new_ops else found | {result.message}


def _possible_refusals(case: Case) -> Iterator[str]:
    parts = [(node.op, node.options) for node in case.nodes]
    parts += [(case.optimizer.kind, case.optimizer.options)] if case.optimizer else []
    for kind, options in parts:
        for name, value in options.items():
            yield from refusals(kind, name, value)[: 2 if value else 1]


def _counted(obstacles: Sequence[set[str]]) -> list[Obstacle]:
    cases = Counter(reason for found in obstacles for reason in sorted(found))
    alone = Counter(reason for found in obstacles if len(found) == 1 for reason in found)
    return [Obstacle(reason, count, alone[reason]) for reason, count in cases.most_common()]
