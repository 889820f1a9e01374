"""Check a backend's gradients against its own forward pass, without trusting the golden."""

from collections.abc import Callable

import numpy as np

from backproof.diagnosis.evidence import Failure
from backproof.interface.replay import Replay
from backproof.judge.finite_difference import Line, isolate
from backproof.model.case import Case
from backproof.model.gradients import own_gradients
from backproof.tensors.arrays import Tensors
from backproof.tensors.dtypes import EPS

STEPS = {"float32": 2.0**-8, "float64": 2.0**-18}
"""Near the cube root of eps, where curvature and rounding cost a central difference alike."""


class _NoAnswer(Exception):
    pass


def check_own_gradients(failure: Failure, rerun: Callable[[Case, str], Replay]) -> str:
    dtype = failure.result.dtype
    judged_in = failure.golden.judged_in(failure.tensor, dtype)
    if failure.first is None or failure.phase != "backward" or judged_in not in STEPS:
        return ""
    number = failure.first[0].step
    gradients, expected = failure.replay.steps[number], failure.golden.expected[number]
    if any(gradients[k].shape != v.shape for k, v in expected.items() if k in gradients):
        return ""

    def forward(case: Case) -> Tensors:
        done = rerun(case, dtype)
        if done.status or 0 not in done.steps:
            raise _NoAnswer
        return done.steps[0]

    # The direction of the error is the one along which it shows most.
    toward = {
        target.name: np.sign(actual - target.expected) * (target.ratios(actual) > 1)
        for target, actual in failure.wrong()
        if target.step == number
    }
    if not all(np.isfinite(gradients[name]).all() for name in toward):
        return ""
    try:
        alone = isolate(failure.golden.case, failure.replay.steps, number)
        both = failure.replay.steps, failure.golden.expected
        own = (own_gradients(failure.golden.case, steps, number) for steps in both)
        line, right = (Line(alone, found, toward=toward) for found in own)
        coarse, fine = (line.measured(forward, STEPS[dtype] * h, backward=True) for h in (2, 1))
    except (_NoAnswer, KeyError, ValueError):  # the backend cannot be asked about this step alone
        return ""
    error = abs(coarse.value - fine.value) + 2 * EPS[dtype] * fine.magnitude
    error += 32 * EPS[dtype] * line.claimed.magnitude
    if coarse.value == fine.value == 0 and abs(right.claimed.value) > 2 * error:
        return ""  # Its outputs do not follow its inputs, so they are stored answers.
    digits = 6 if dtype == "float32" else 12
    numbers = (
        f"its gradients give the slope {line.claimed.value:.{digits}g}, "
        f"and the difference gives {fine.value:.{digits}g} +- {error:.1g}"
    )
    if abs(line.claimed.value - fine.value) > 2 * error:
        return f"the backend disagrees with a finite difference of its own forward pass: {numbers}"
    if abs(right.claimed.value - fine.value) > 2 * error:
        return f"the backend agrees with a finite difference of its own forward pass: {numbers}"
    return "a finite difference of the backend's forward pass is too coarse to tell"
