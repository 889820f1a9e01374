"""Hold a changed reference to what a backend gave on one case."""

import enum
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import CodeType, FrameType

import numpy as np
from msgspec.structs import replace

from backproof.diagnosis.search.change import Changed, Hypothesis
from backproof.diagnosis.search.reference import Reference
from backproof.interface.replay import judged_steps
from backproof.judge.targets import Target
from backproof.model.case import map_arrays, prepare
from backproof.model.golden import Golden
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import EPS, HALF
from backproof.tensors.names import role, role_of
from backproof.tensors.roles import Phase

CLOSER = 4
"""A match is this many times closer to the backend than the golden is."""
NEARLY = 30
SLACK = {"float64": 1e-9, "float32": 2e-4, "float16": 0.01, "bfloat16": 0.04}
"""The rounding of a wrong value, as a share of its tensor's largest error."""


class Fit(enum.Enum):
    MATCH = "the change gives the backend's wrong numbers"
    NEAR = "the change is within tolerance of the backend, but so is little else"
    CLOSE = "the change accounts for nearly all of the error, or the backend overflows"
    MISMATCH = "the change is wrong here, and not as the backend is"
    SILENT = "the change does not show here, or cannot run"


class Reach(enum.Enum):
    EXACT = "the wrong tensors, and no others"
    MORE = "right ones too"
    TOO_LITTLE = "not all the wrong ones, so no change to that value explains the failure"
    UNKNOWN = "the run raises"


class Trial:
    """The tensors up to a step, laid end to end. A case that passed has the golden's as `given`.

    A bug in the forward pass does not settle the gradients, so only the outputs count for it.
    """

    def __init__(
        self,
        reference: Reference,
        golden: Golden,
        dtype: str,
        given: Sequence[tuple[Target, Array]],
        phase: Phase,
        steps: int,
    ) -> None:
        self.reference = reference
        if phase == "forward":
            steps = min(steps, judged_steps(golden.case, "forward"))
        given = [
            (target, actual)
            for target, actual in given
            if target.step < steps
            and actual.shape == target.expected.shape
            and actual.size
            and (phase != "forward" or role(target.name).phase == "forward")
        ]
        # The outputs of a lone node that takes one step feed nothing, so they need not be right.
        self.backward = phase == "backward" and steps == len(golden.case.nodes) == 1
        self.backward &= not golden.case.loss
        if self.backward:
            given = [one for one in given if role(one[0].name).phase != "forward"]
        self.targets = [target for target, _ in given]
        self.steps = max((target.step + 1 for target in self.targets), default=0)
        self.forward = phase == "forward" and all(role_of(t.name) != "loss" for t in self.targets)
        self.actual = _joined([actual for _, actual in given])
        self.expected = _joined([target.expected for target in self.targets])
        self.starts = np.cumsum([0, *(actual.size for _, actual in given)])[:-1]
        self.finite = np.isfinite(self.actual)
        self.allowed = _joined([_allowed(target, actual, dtype) for target, actual in given])
        self.wrong = _joined([target.ratios(actual) for target, actual in given]) > 1
        self.error = self.residual(self.expected)
        # Without rounding of its own, the reference is nearer. But an overflow needs the dtype.
        self.dtype = dtype if dtype in HALF or not self.finite.all() else "float64"
        plain = replace(golden.case, steps=golden.case.steps[:steps], strides={}, shared=False)
        self.case = map_arrays(prepare(plain, self.dtype), _read_only)

    def predict(self, hypothesis: Hypothesis) -> Array | None:
        """None if the change makes no sense here."""
        return self._run(Changed(self.reference, hypothesis))

    def _run(self, backend: Changed) -> Array | None:
        backend.right_outputs &= not self.backward
        if self.forward:
            backend.scope = "forward"
        try:
            steps = list(islice(backend.run(self.case, self.dtype), self.steps))
            # A slot that is still at its start may be absent.
            found = [
                steps[t.step].get(t.name, t.expected)
                if role_of(t.name) == "slot"
                else steps[t.step][t.name]
                for t in self.targets
            ]
            pairs = zip(found, self.targets, strict=True)
            return _joined(found) if all(a.shape == t.expected.shape for a, t in pairs) else None
        except Exception:  # Most changes to code are nonsense, and raise anything at all.
            return None

    def residual(self, predicted: Array) -> Array:
        """How far each element is from the backend's, in units of what is allowed."""
        gap = np.where(self.finite, predicted - self.actual, np.where(np.isfinite(predicted), 9, 0))
        return np.asarray(gap / np.where(self.finite, self.allowed, 1))

    def fit(self, hypothesis: Hypothesis, closer: float = CLOSER) -> Fit:
        predicted = self.predict(hypothesis)
        if predicted is None or not self.targets:
            return Fit.SILENT
        residual = self.residual(predicted)
        if not (abs(residual) <= 1).all():
            shows = not (abs(predicted - self.expected) <= self.allowed).all()
            left, error = (np.linalg.norm(one[self.finite]) for one in (residual, self.error))
            close = NEARLY * left <= error or not self.finite.all()
            return Fit.SILENT if not shows else Fit.CLOSE if close else Fit.MISMATCH
        left, error = (np.linalg.norm(one[self.wrong]) for one in (residual, self.error))
        if self.wrong.any() and closer * left <= error:
            # Any bug can spoil whole tensors.
            return Fit.MATCH if self.finite.any() else Fit.NEAR
        return Fit.NEAR if abs(predicted - self.expected).max() else Fit.SILENT

    def contradicts(self, hypothesis: Hypothesis) -> bool:
        """For a case that passed: whether a backend with the change could not have."""
        predicted = self.predict(hypothesis)
        return predicted is None or not (abs(self.residual(predicted)) <= 2).all()

    def reach(self, poisoned: Hypothesis) -> Reach:
        """Which tensors a change reaches that spoils one value."""
        predicted = self.predict(poisoned)
        if predicted is None:
            return Reach.UNKNOWN
        spoilt = ~(abs(predicted - self.expected) <= self.allowed)
        reached, wrong = (np.logical_or.reduceat(one, self.starts) for one in (spoilt, self.wrong))
        if (wrong & ~reached).any():
            return Reach.TOO_LITTLE
        return Reach.MORE if (reached & ~wrong).any() else Reach.EXACT

    def calls(self, hypothesis: Hypothesis) -> Counter[tuple[CodeType, Phase | None]]:
        """How often a run calls each function, and in which of the changed piece's passes."""
        backend, seen = (
            Changed(self.reference, hypothesis),
            Counter[tuple[CodeType, Phase | None]](),
        )

        def note(frame: FrameType, event: str, _: object) -> None:
            if event == "call":
                seen[frame.f_code, backend.phase] += 1

        # A thread of its own leaves any profiler of the user's in place.
        with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(note,)) as thread:
            thread.submit(self._run, backend).result()
        return seen

    def digits(self) -> Array:
        """For each different wrong number, how many of its digits a match has to get right."""
        telling = self.wrong & self.finite & (self.actual != 0)
        _, firsts = np.unique(abs(self.actual[telling]), return_index=True)
        return np.asarray(np.log10(np.maximum(abs(self.error[telling][firsts]), 1)))


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate(arrays or [np.zeros(0)], axis=None, dtype=np.float64, casting="unsafe")


def _allowed(target: Target, actual: Array, dtype: str) -> Array:
    """An exact tensor has no tolerance, but a wrong one is rounded."""
    errors = abs(actual.astype(np.float64) - target.expected)
    largest = errors.max(initial=0, where=np.isfinite(errors))
    tolerance = np.maximum(target.tolerances(), EPS[dtype] * abs(target.expected))
    return np.asarray(2 * tolerance + SLACK[dtype] * largest + np.finfo(np.float64).tiny ** 0.25)


def _read_only(name: str, value: Array) -> Array:
    value.flags.writeable = False
    return value
