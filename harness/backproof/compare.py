"""Judge what a backend gave against a golden."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from backproof.arrays import Array, is_integer
from backproof.backends.base import Scope
from backproof.backends.replay import Replay, judged_steps
from backproof.dtypes import EPS, numpy_dtype
from backproof.model.golden import Golden
from backproof.model.names import role_of
from backproof.results import Divergence, Extent, Result
from backproof.suggestions import did_you_mean
from backproof.tolerance import STANDARD, Tolerance

CHUNK = 1 << 18  # elements compared at a time, which bounds the memory that comparing takes
NEAR = 0.5  # A tensor past this share of its tolerance may fail on another machine.
HEAT_SIZE = (24, 48)
ROLES = {"forward": ("output",), "placement": ("placement",)}


@dataclass(frozen=True)
class Target:
    """One tensor that a backend must match."""

    step: int
    name: str
    expected: Array
    required: bool
    absolute: float
    relative: float = 0.0

    def ratios(self, actual: Array) -> Array:
        """Each element's error over its tolerance. NaN counts as infinitely wrong."""
        return self._ratios(actual.reshape(-1), self.expected.reshape(-1)).reshape(actual.shape)

    def worst(self, actual: Array) -> float:
        got, wanted = actual.reshape(-1), self.expected.reshape(-1)
        return max(
            self._worst(got[at : at + CHUNK], wanted[at : at + CHUNK])
            for at in range(0, got.size, CHUNK)
        )

    def _worst(self, actual: Array, expected: Array) -> float:
        if self.absolute and not self.relative:  # The usual rule needs only the largest error.
            with np.errstate(all="ignore"):
                error = float(abs(np.subtract(actual, expected, dtype=np.float64)).max())
            return math.inf if math.isnan(error) else error / self.absolute
        return float(self._ratios(actual, expected).max())

    def _ratios(self, actual: Array, expected: Array) -> Array:
        allowed = self.absolute + self.relative * abs(expected) if self.relative else self.absolute
        with np.errstate(all="ignore"):
            error = abs(actual.astype(np.float64) - expected)
            ratios: Array = error / allowed
        ratios[np.isnan(ratios)] = np.inf
        ratios[error == 0] = 0
        return ratios


def targets(
    golden: Golden, dtype: str, scope: Scope = "training", tolerance: Tolerance = STANDARD
) -> Iterator[Target]:
    """The tensors that count in this dtype and scope, in the order of their computation."""
    case = golden.case
    steps = judged_steps(case, scope)
    for step, tensors in golden.expected.items():
        for name, expected in tensors.items():
            role = role_of(name)
            if step >= steps or role not in ROLES.get(scope, (role,)):
                continue
            held_in = case.dtype_of(name, dtype)
            # A master copy that is no wider than its weight need not exist.
            required = golden.plans[step][name].required and (role != "master" or held_in != dtype)
            if is_integer(expected):
                yield Target(step, name, expected, required, 0.0)
            elif name in case.exact:
                rounded = expected.astype(numpy_dtype(held_in)).astype(np.float64)
                yield Target(step, name, rounded, required, 0.0)
            else:
                absolute = tolerance.absolute(held_in, golden.scales[step][name])
                yield Target(step, name, expected, required, absolute, tolerance.rtol or 0.0)


def judge(
    golden: Golden,
    replay: Replay,
    dtype: str,
    scope: Scope = "training",
    tolerance: Tolerance = STANDARD,
) -> Result:
    return judge_targets(
        golden, list(targets(golden, dtype, scope, tolerance)), replay, dtype, scope
    )


def judge_targets(
    golden: Golden, wanted: list[Target], replay: Replay, dtype: str, scope: Scope
) -> Result:
    """A wrong step fails the case, even if the backend declares a later one unsupported."""
    case = golden.case.id
    if replay.status not in (None, "unsupported"):
        return Result(case, dtype, replay.status, message=replay.message, output=replay.output)
    if undeclared := _undeclared(golden, replay):
        return Result(case, dtype, "error", message=undeclared, output=replay.output)

    growth: dict[int, float] = {}
    errors: list[tuple[Target, float]] = []
    problem: Target | str | None = None
    for target in (target for target in wanted if target.step in replay.steps):
        actual = replay.steps[target.step].get(target.name)
        if actual is not None and actual.shape == target.expected.shape:
            ratio = target.worst(actual)
            growth[target.step] = max(ratio, growth.get(target.step, 0.0))
            problem = problem or (target if ratio > 1 else None)
            if ratio > NEAR:
                exact = not (target.absolute or target.relative)
                errors.append((target, _size(target, actual, dtype) if exact else ratio))
        elif actual is not None or target.required:
            problem = problem or _malformed(target, actual)
            errors.append((target, math.inf))

    steps = judged_steps(golden.case, scope)
    if problem is None and replay.status is None:
        problem = _miscounted(replay.count, steps)
    if not problem and (replay.status or not growth):
        reason = replay.message or f"no checked step has a tensor in the scope {scope}"
        return Result(case, dtype, "unsupported", message=reason, output=replay.output)

    worst = _finite(max(growth.values(), default=math.inf))
    gradients = _gradients(golden, wanted)
    result = Result(case, dtype, "pass", worst, output=replay.output, gradients=gradients)
    if not problem:
        return result
    failed = replace(result, status="fail", extent=_extent(errors, abs(replay.count - steps)))
    if isinstance(problem, str):
        return replace(failed, worst=None, message=problem)
    found = _locate(problem, replay.steps[problem.step][problem.name], growth)
    message = _describe(found, float(replay.steps[found.step][found.tensor][found.index]))
    return replace(failed, message=message, divergence=found)


def _malformed(target: Target, actual: Array | None) -> str:
    where = f"step {target.step}: {target.name}"
    if actual is None:
        return f"{where} is missing"
    return f"{where} has shape {list(actual.shape)}, expected {list(target.expected.shape)}"


def _size(target: Target, actual: Array, dtype: str) -> float:
    """Any error is infinite beside a tolerance of zero, so measure it in roundings of the dtype."""
    unit = EPS[dtype] * (float(abs(target.expected).max()) or 1.0)
    return 1 + Target(target.step, target.name, target.expected, True, unit).worst(actual)


def _extent(errors: list[tuple[Target, float]], steps_off: int) -> Extent:
    sizes: dict[str, float] = {}
    for target, size in errors:
        sizes[target.name] = max(size, sizes.get(target.name, 0.0))
    step = errors[0][0].step if errors else 0
    return Extent(step, {name: _finite(size) for name, size in sizes.items()}, steps_off)


def _gradients(
    golden: Golden, wanted: list[Target]
) -> Literal["compared", "inference", "absent"] | None:
    if not golden.case.nodes:
        return None
    if any(step.differentiates for step in golden.case.steps):
        compared = any(role_of(target.name) in ("dx", "grad", "weight") for target in wanted)
        return "compared" if compared else "absent"
    return "absent" if any(step.mode == "train" for step in golden.case.steps) else "inference"


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _undeclared(golden: Golden, replay: Replay) -> str:
    for step, tensors in replay.steps.items():
        for name in tensors:
            if name not in (declared := golden.plans[step]):
                return f"step {step} declares no tensor {name!r}.{did_you_mean(name, declared)}"
    return ""


def _miscounted(count: int, steps: int) -> str | None:
    if count > steps:
        return f"the backend yielded more than the case's {steps} steps"
    return f"the backend yielded {count} of {steps} steps" if count < steps else None


def _locate(target: Target, actual: Array, growth: dict[int, float]) -> Divergence:
    ratios = target.ratios(actual)
    index = tuple(int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape))
    expected = float(target.expected[index])
    return Divergence(
        step=target.step,
        tensor=target.name,
        index=index,
        actual=_finite(float(actual[index])),
        expected=expected,
        tolerance=target.absolute + target.relative * abs(expected),
        wrong=int((ratios > 1).sum()),
        shape=ratios.shape,
        heat=_heat(ratios),
        growth=[(step, _finite(ratio)) for step, ratio in growth.items()],
    )


def _heat(ratios: Array) -> list[list[float | None]]:
    grid = ratios.reshape(-1, ratios.shape[-1] if ratios.ndim else 1)
    for axis, limit in enumerate(HEAT_SIZE):
        size = grid.shape[axis]
        grid = np.maximum.reduceat(grid, np.arange(0, size, -(-size // limit)), axis=axis)
    # Four digits keep reports small, but must not round a failure down to 1.
    return [
        [_finite(max(float(f"{ratio:.4g}"), 1.001 * (ratio > 1))) for ratio in row]
        for row in grid.tolist()
    ]


def _describe(found: Divergence, actual: float) -> str:
    # Enough digits to show a difference as small as the tolerance.
    margin = abs(found.expected) / found.tolerance if found.tolerance else math.inf
    digits = int(min(17, max(6, math.log10(margin + 1) + 3)))
    return (
        f"step {found.step}: {found.tensor}{list(found.index) or ''} is {actual:.{digits}g}, "
        f"expected {found.expected:.{digits}g}, tolerance {found.tolerance:.3g} "
        f"({found.wrong} of {math.prod(found.shape)} elements are off)"
    )
