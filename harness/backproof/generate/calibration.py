"""Measure each tensor's scale, and find the dtypes in which a case can be offered."""

import math
from dataclasses import replace

import numpy as np

from backproof.backends.numpy import NumpyBackend
from backproof.generate.runs import NoisyRuns, NumpyRuns, steps_of
from backproof.interface.replay import replay
from backproof.judge.sharpness import role_sharpness
from backproof.judge.targets import targets
from backproof.model.case import Case
from backproof.model.golden import Golden
from backproof.system.errors import Refused as Refused
from backproof.tensors.arrays import Tensors
from backproof.tensors.dtypes import EPS, HALF
from backproof.tensors.names import unmastered


def calibrate(case: Case, expected: dict[int, Tensors]) -> Golden:
    """Make a golden from the expected tensors of each checked step."""
    golden = Golden(case, expected, measure_scales(case, expected), ("float32", "float64"))
    if roles := [role for role, sharp in role_sharpness(golden, "float32").items() if sharp <= 1]:
        raise Refused(
            f"in float32 a backend could skip every {' and '.join(roles)} tensor and pass. "
            "Use larger values, and stay clear of kinks and cancellation."
        )
    if name := _inexact(golden, "float32"):
        raise Refused(
            f"{name} is declared exact, but float32 arithmetic does not give it bit for bit. "
            "Use values with fewer bits, or take it out of `exact`."
        )
    half = [d for d in HALF if unsuitability(golden, d) < 1]
    return replace(golden, dtypes=(*golden.dtypes, *half))


def measure_scales(
    case: Case, expected: dict[int, Tensors], runs: NoisyRuns | None = None
) -> dict[int, dict[str, float]]:
    """max(largest value, largest error of a noisy float32 run / eps), for each tensor."""
    scales = {
        step: {name: float(abs(value).max(initial=0)) for name, value in tensors.items()}
        for step, tensors in expected.items()
    }
    for steps in (runs or NumpyRuns(case))("tensor", "float32"):
        for step, tensors in expected.items():
            for name, value in tensors.items():
                actual = steps[step][unmastered(name)]
                noise = float(abs(actual - value).max(initial=0)) / EPS["float32"]
                if not math.isfinite(noise):
                    raise Refused(f"step {step}: {name} is not finite in float32")
                scales[step][name] = max(scales[step][name], noise)
    return scales


def unsuitability(golden: Golden, dtype: str) -> float:
    """Below 1 if, in a 16-bit dtype, noisy runs pass and a skipped computation would fail."""
    sharpness = min(role_sharpness(golden, dtype).values())
    if sharpness < 0.5 or _inexact(golden, dtype):
        return math.inf
    return max(1 / sharpness, instability(golden, dtype, NumpyRuns(golden.case)))


def _inexact(golden: Golden, dtype: str) -> str | None:
    """An exact tensor that the NumPy backend misses. Noisy runs would miss every one."""
    if not golden.case.exact:
        return None
    steps = steps_of(replay(NumpyBackend(), golden.case, dtype))
    for target in targets(golden, dtype):
        actual = steps[target.step].get(target.name)
        if target.name in golden.case.exact and actual is not None and target.worst(actual):
            return target.name
    return None


def instability(golden: Golden, dtype: str, runs: NoisyRuns) -> float:
    """The worst error over tolerance of noisy runs in a 16-bit dtype. Stops early above 2."""
    wanted = [target for target in targets(golden, dtype) if target.name not in golden.case.exact]
    worst = 0.0
    for steps in runs("stability", dtype):
        with np.errstate(all="ignore"):
            worst = max([worst, *(t.worst(steps[t.step][t.name]) for t in wanted)])
        if worst > 2:
            break
    return worst
