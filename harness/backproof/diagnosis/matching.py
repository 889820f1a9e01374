"""Whether one catalogued fault gives a backend's numbers on one case."""

import enum
from collections.abc import Sequence

import numpy as np

from backproof.diagnosis.evidence import Failure
from backproof.faults.fault import Fault
from backproof.interface.backend import Scope
from backproof.interface.replay import Replay, judged_steps, replay
from backproof.judge.comparison import judge
from backproof.judge.targets import Target
from backproof.model.golden import Golden
from backproof.results.tolerance import STANDARD
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import role, role_of

CLOSER = 4
"""A match counts if the backend is this many times closer to the fault than the golden is."""
REFUTING_SHARE = 0.25
"""A fault is ruled out if it makes 100 elements wrong and the backend has 25 of those right."""


class Fit(enum.Enum):
    MATCH = "the fault is wrong here, and wrong as the backend is"
    NEAR = "the fault is within tolerance of the backend, but too near the golden to tell"
    MISMATCH = "the fault is wrong here in another way"
    SILENT = "the fault does not show here"
    UNKNOWN = "the fault raises here, or both give numbers that are not finite"


def predict(fault: Fault, golden: Golden, dtype: str) -> Replay | None:
    if dtype not in fault.dtypes or not fault.applies(golden.case):
        return None
    with np.errstate(all="ignore"):
        return replay(fault.backend(), golden.case, dtype)


def would_fail(fault: Fault, golden: Golden, dtype: str, scope: Scope) -> bool:
    """Whether a backend with this fault clearly could not have passed."""
    predicted = predict(fault, golden, dtype)
    if predicted is None:
        return False
    result = judge(golden, predicted, dtype, scope)
    return result.status == "fail" and (result.worst is None or result.worst > 2)


def fit(fault: Fault, failure: Failure, strict: bool = False) -> Fit:
    """Unless `strict`, wrong outputs are enough for a match.

    A bug in the forward pass does not settle the gradients: autograd differentiates the bug,
    and a backward pass written by hand knows nothing of it.
    """
    predicted = (
        failure.replay
        if fault.id == failure.planted
        else predict(fault, failure.golden, failure.result.dtype)
    )
    if predicted is None:
        return Fit.SILENT
    if predicted.status:
        return Fit.UNKNOWN
    if not strict and failure.phase == "forward":
        steps = judged_steps(failure.golden.case, "forward")
        outputs = [
            (target, actual)
            for target, actual in failure.given
            if target.step < steps and role(target.name).phase == "forward"
        ]
        if _fit_on(outputs, predicted, failure) is Fit.MATCH:
            return Fit.MATCH
    return _fit_on(failure.given, predicted, failure)


def refutes(failure: Failure, fault: Fault) -> bool:
    """Whether the first wrong tensor is right in places that the fault would have broken.

    A second bug on top of the fault can explain other wrong numbers, but not right ones.
    """
    predicted = predict(fault, failure.golden, failure.result.dtype)
    if predicted is None or predicted.status or failure.first is None:
        return False
    target, actual = failure.first
    faulty = predicted.steps[target.step].get(target.name)
    if faulty is None or not faulty.shape == actual.shape == target.expected.shape:
        return False
    # Zeros are right by chance too often, as after a ReLU.
    broken = (target.ratios(faulty) > CLOSER) & (target.ratios(np.zeros_like(faulty)) > CLOSER)
    return bool(broken.any() and np.mean(target.ratios(actual)[broken] <= 1) >= REFUTING_SHARE)


def _fit_on(given: Sequence[tuple[Target, Array]], predicted: Replay, failure: Failure) -> Fit:
    golden, dtype = failure.golden, failure.result.dtype
    # Two copies of one bug may keep different slots, so those count only if nothing else is wrong.
    slots = role_of(failure.tensor) == "slot" and all(
        role_of(target.name) == "slot" for target, _ in failure.wrong()
    )
    # The fault's distance to the backend and to the golden, and its error over the tolerance.
    to_backend = to_golden = error = 0.0
    same_overflow = False
    for target, actual in given:
        faulty = predicted.steps[target.step].get(target.name)
        if faulty is None or (role_of(target.name) == "slot" and not slots):
            continue
        faulty = faulty.astype(np.float64)
        if not (finite := np.isfinite(faulty)).all():
            # Any bug can spoil a whole tensor, but hardly the very same part of one.
            alike = np.array_equal(finite, np.isfinite(actual)) and (same_overflow or finite.any())
            if not alike or finite.shape != target.expected.shape:
                return Fit.MISMATCH if np.isfinite(actual).all() or to_backend > 1 else Fit.UNKNOWN
            same_overflow = True
            faulty, actual = (np.where(finite, one, target.expected) for one in (faulty, actual))
        held_in = golden.judged_in(target.name, dtype)
        # Both are noisy runs, and the fault may have made the values larger than the scale.
        scale = max(golden.scales[target.step][target.name], float(abs(faulty).max(initial=0)))
        allowed = STANDARD.absolute(held_in, scale) * (1 if held_in in HALF else 4)
        to_backend = max(to_backend, _gap(actual, faulty) / allowed)
        gap = _gap(target.expected, faulty)
        to_golden = max(to_golden, gap / allowed)
        measurable = target.absolute and faulty.shape == target.expected.shape
        error = max(error, target.worst(faulty) if measurable else gap / allowed)
        if to_backend > 1 and error > 1:
            return Fit.MISMATCH
    if same_overflow:
        return Fit.MATCH if to_backend <= 1 else Fit.UNKNOWN
    if to_backend > 1 or error < 0.5:
        return Fit.SILENT
    return Fit.MATCH if error > 1 and CLOSER * to_backend <= to_golden else Fit.NEAR


def _gap(a: Array, b: Array) -> float:
    if a.shape != b.shape:
        return np.inf
    gap = float(abs(a.astype(np.float64) - b).max(initial=0))
    return np.inf if np.isnan(gap) else gap
