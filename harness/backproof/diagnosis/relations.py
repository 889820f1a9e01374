"""Plain relations between a wrong tensor and the right one."""

import numpy as np

from backproof.diagnosis.evidence import Failure
from backproof.tensors.arrays import Array
from backproof.tensors.names import role

CLEAR = 8
"""A relation must leave an error this many times smaller than the one that it explains."""


def relation(failure: Failure) -> str:
    """Complete the sentence "the tensor ...", or return nothing."""
    if failure.first is None:
        return ""
    target, actual = failure.first
    actual, expected = actual.astype(np.float64), target.expected
    if not np.isfinite(actual).all():
        return "holds NaN or infinity"
    error = _largest(actual - expected) if actual.shape == expected.shape else np.inf

    def equals(guess: Array, slack: float = 1.0) -> bool:
        allowed = min(slack * target.absolute, error / CLEAR)
        return guess.shape == actual.shape and _largest(actual - guess) <= allowed

    if expected.ndim > 1:
        for turned in (expected.T, expected.mT, expected.swapaxes(0, 1)):
            if equals(turned) or equals(turned.reshape(expected.shape)):
                return "is transposed"
    if actual.shape != expected.shape:
        return ""
    if not actual.any():
        return "is zero"
    if equals(-expected):
        return "is negated"

    start = _before(failure)
    origins = [("is scaled by {}", np.zeros_like(expected))]
    if start is not None:
        if equals(start):
            return "is not updated"
        origins.append(("moves {} times as far as it should", start))
    for phrase, origin in origins:
        right = expected - origin
        # Any one number is a multiple of any other.
        if (abs(right) > CLEAR * target.absolute).sum() > 2:
            factor = float(np.vdot(actual - origin, right) / np.vdot(right, right))
            if equals(origin + factor * right, max(1, abs(factor))):
                return phrase.format(_short(factor))
    return ""


def _before(failure: Failure) -> Array | None:
    """A weight's value before the first wrong update, if the golden has it."""
    assert failure.first is not None
    target, case = failure.first[0], failure.golden.case
    if not role(target.name).trained:
        return None
    earlier = [number for number in range(target.step) if case.steps[number].updates]
    tensors = failure.golden.expected.get(earlier[-1], {}) if earlier else case.initial
    return tensors.get(target.name)


def _largest(difference: Array) -> float:
    return float(abs(difference).max(initial=0))


def _short(factor: float) -> str:
    """Three digits, or those of its distance from 1."""
    return f"{1 + float(f'{factor - 1:.2g}'):.9g}" if abs(factor - 1) < 0.05 else f"{factor:.3g}"
