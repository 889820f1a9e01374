"""Judge what a backend gave against a golden."""

import math
from typing import Literal

from msgspec.structs import replace

from backproof.interface.backend import Scope
from backproof.interface.replay import Replay, judged_steps
from backproof.judge.divergence import Growth, describe, finite, locate
from backproof.judge.targets import Target, targets
from backproof.model.features import kinds_of
from backproof.model.golden import Golden
from backproof.results.case import Extent, Result
from backproof.results.tolerance import STANDARD, Tolerance
from backproof.system.suggestions import did_you_mean
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import EPS
from backproof.tensors.names import DEBUG, role

NEAR = 0.5  # A tensor past this share of its tolerance may fail on another machine.


def judge(
    golden: Golden,
    replay: Replay,
    dtype: str,
    scope: Scope = "training",
    tolerance: Tolerance = STANDARD,
) -> Result:
    # A large case's targets take long to compute, and one that did not run needs none.
    ran = replay.steps or not replay.status
    wanted = list(targets(golden, dtype, scope, tolerance)) if ran else []
    return judge_targets(golden, wanted, replay, dtype, scope)


def judge_targets(
    golden: Golden, wanted: list[Target], replay: Replay, dtype: str, scope: Scope
) -> Result:
    """A wrong step fails the case, even if the backend declares a later one unsupported."""
    result = Result(golden.case.id, dtype, "pass", output=replay.output, uses=kinds_of(golden.case))
    if replay.status not in (None, "unsupported"):
        return replace(result, status=replay.status, message=replay.message)
    if undeclared := _undeclared(golden, replay):
        return replace(result, status="error", message=undeclared)

    growth: Growth = {}
    errors: list[tuple[Target, float, int]] = []
    problem: Target | str | None = None
    for target in (target for target in wanted if target.step in replay.steps):
        actual = replay.steps[target.step].get(target.name)
        if actual is not None and actual.shape == target.expected.shape:
            ratio = target.worst(actual)
            growth.setdefault(target.step, {})[target.name] = ratio
            problem = problem or (target if ratio > 1 else None)
            if ratio > NEAR:
                exact = not (target.absolute or target.relative)
                size = _size(target, actual, dtype) if exact else ratio
                errors.append((target, size, target.count_over(NEAR, actual)))
        elif actual is not None or target.required:
            problem = problem or _malformed(target, actual)
            errors.append((target, math.inf, target.expected.size))

    steps = judged_steps(golden.case, scope)
    if problem is None and replay.status is None:
        problem = _miscounted(replay.count, steps)
    if not problem and (replay.status or not growth):
        reason = replay.message or f"no checked step has a tensor in the scope {scope}"
        return replace(result, status="unsupported", message=reason)

    worst = finite(max((max(step.values()) for step in growth.values()), default=math.inf))
    result = replace(result, worst=worst, gradients=_gradients(golden, wanted))
    if not problem:
        return result
    failed = replace(result, status="fail", extent=_extent(errors, replay.count - steps))
    if isinstance(problem, str):
        return replace(failed, worst=None, message=problem)
    found = locate(golden.case, problem, replay.steps[problem.step][problem.name], growth)
    message = describe(found, float(replay.steps[found.step][found.tensor][found.index]))
    return replace(failed, message=message, divergence=found)


def _malformed(target: Target, actual: Array | None) -> str:
    where = f"step {target.step}: {target.name}"
    if actual is None:
        return f"{where} is missing"
    return f"{where} has shape {list(actual.shape)}, expected {list(target.expected.shape)}"


def _size(target: Target, actual: Array, dtype: str) -> float:
    """An exact tensor has no tolerance to divide its error by, so use eps times its maximum."""
    unit = EPS[dtype] * (float(abs(target.expected).max()) or 1.0)
    return 1 + Target(target.step, target.name, target.expected, True, unit).worst(actual)


def _extent(errors: list[tuple[Target, float, int]], steps_off: int) -> Extent:
    worst: dict[str, tuple[float, int]] = {}
    for target, size, count in errors:
        before = worst.get(target.name, (0.0, 0))
        worst[target.name] = max(size, before[0]), max(count, before[1])
    step = errors[0][0].step if errors else 0
    return Extent(step, {name: (finite(s), count) for name, (s, count) in worst.items()}, steps_off)


def _gradients(
    golden: Golden, wanted: list[Target]
) -> Literal["compared", "inference", "absent"] | None:
    if not golden.case.nodes:
        return None
    if any(step.differentiates for step in golden.case.steps):
        compared = any(role(target.name).phase in ("backward", "update") for target in wanted)
        return "compared" if compared else "absent"
    return "absent" if any(step.mode == "train" for step in golden.case.steps) else "inference"


def _undeclared(golden: Golden, replay: Replay) -> str:
    for step, tensors in replay.steps.items():
        for name in tensors:
            if name not in (declared := golden.plans[step]):
                hint = did_you_mean(name, declared) or f" An extra one's name starts with {DEBUG}"
                return f"step {step} declares no tensor {name!r}.{hint}"
    return ""


def _miscounted(count: int, steps: int) -> str | None:
    if count > steps:
        return f"the backend yielded more than the case's {steps} steps"
    return f"the backend yielded {count} of {steps} steps" if count < steps else None
