"""Judge a drawn case with as few noisy runs as it takes.

More runs can only widen a tolerance. So what passes by two of them passes by all, and only a
failure needs the rest.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

import backproof
from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.diagnosis.evidence import Failure
from backproof.explore.drafts import Draft
from backproof.generate.calibration import calibrate, instability, measure_scales
from backproof.generate.drawing import seed_of, uniform
from backproof.generate.element_scales import with_element_scales
from backproof.generate.noise import Jittered, NoisyArithmetic, exact_inputs
from backproof.generate.runs import NumpyRuns, Purpose, Steps, steps_of
from backproof.interface.backend import Scope
from backproof.interface.replay import Replay, replay
from backproof.judge.comparison import judge
from backproof.judge.precision import at_precision
from backproof.judge.sharpness import role_sharpness
from backproof.model.case import map_arrays
from backproof.model.golden import Golden
from backproof.model.gradients import is_unstarted
from backproof.model.plan import Survey
from backproof.results.case import Result
from backproof.system.errors import Refused
from backproof.system.text import without_numbers
from backproof.tensors.arrays import Array, is_integer
from backproof.tensors.dtypes import HALF, SMALLEST_NORMAL
from backproof.tensors.names import unmastered

MARGIN = 2
"""By fresh noise, a failure must be this far over its tolerance. The largest of a few noisy runs
is an estimate, and among millions of elements some right ones exceed it."""
GROSS = 200
NUDGE = 2.0**-44
FRESH = 1000
"""Is added to a run's number, for other noise than the golden's."""


class Unfit(Exception):
    """A draw can give no verdict, for one of these reasons."""

    BLUNT = "not sharp"
    UNSTABLE = "not stable"
    UNDEFINED = "without one right answer"
    UNCONFIRMED = "not confirmed"


class Verdict(NamedTuple):
    draft: Draft
    golden: Golden
    replay: Replay
    result: Result

    @property
    def failure(self) -> Failure:
        return Failure(self.result, self.golden, self.replay, "training")

    @property
    def symptom(self) -> tuple[str, str]:
        """Failures are alike if the same pass of the same op goes wrong first, or by message."""
        status, failure = self.result.status, self.failure
        if status == "fail" and failure.first:
            return failure.phase, failure.subject
        gist = without_numbers(self.result.message.partition("\n")[0])[:120]
        return status, "" if status in ("crash", "timeout") else gist

    @property
    def size(self) -> tuple[bool, int, str]:
        """Sorts the easiest to study first."""
        return self.result.dtype != "float32", self.draft.outline.elements, self.result.case


@dataclass(frozen=True, eq=False)
class _Surveyed(Golden):
    """Planning a small case takes longer than running it, so it is done once."""

    known: Survey | None = None

    @cached_property
    def survey(self) -> Survey:
        assert self.known
        return self.known


class _Strict(Arithmetic):
    is_undefined = False

    def unspecified(self, z: Array) -> None:
        self.is_undefined |= not z.all()


class _Runs(NumpyRuns):
    """The first `count` of the recorder's runs for each purpose, each made once."""

    count, offset = 2, 0

    @cached_property
    def _made(self) -> dict[object, Steps]:
        return {}

    def chosen(self, purpose: Purpose, dtype: str) -> list[tuple[int, type[NoisyArithmetic]]]:
        runs = super().chosen(purpose, dtype)
        if self.offset:
            rough = {NoisyArithmetic: Jittered} if purpose == "tensor" else {}
            return [(number + self.offset, rough.get(kind, kind)) for number, kind in runs]
        if purpose == "element" and (dtype in HALF or self.count > _Runs.count):
            runs.reverse()  # The jittered ones, which err most, come last.
        return runs[: self.count - _Runs.count * (purpose in ("tanh", "wide"))]

    def run(self, dtype: str, number: int, arithmetic: type[NoisyArithmetic]) -> Steps:
        if (key := (dtype, number, arithmetic)) not in self._made:
            self._made[key] = super().run(*key)
        return self._made[key]


class Judge:
    """Raises `Unfit`, here or in `verdict`, if the draw cannot tell right from wrong."""

    def __init__(self, draft: Draft, scope: Scope = "training", precision: str = "float32") -> None:
        self.draft, self.scope, self.precision = draft, scope, precision
        self.dtype = self.judged_in = draft.subject.dtype
        with np.errstate(all="ignore"):
            bare = _Surveyed(draft.case, _expected(draft), {}, (), known=draft.survey)
        self._bare = at_precision(bare, precision)
        if self.dtype == "float32":
            self.judged_in = self._bare.float32_as
        self._runs = _Runs(draft.case)
        self._first = self._golden()

    @np.errstate(all="ignore")
    def verdict(self, done: Replay, *, hasty: bool = False) -> Verdict:
        """A `hasty` one takes a gross failure for certain."""
        golden = self._first
        result = judge(golden, done, self.dtype, self.scope)
        for self._runs.count in (6, 16) if result.divergence else ():
            golden = self._golden()
            result = judge(golden, done, self.dtype, self.scope)
            if not result.divergence or (hasty and (result.worst or math.inf) > GROSS):
                return Verdict(self.draft, golden, done, result)
        if result.divergence:
            self._runs.offset = FRESH
            again = judge(self._golden(), done, self.dtype, self.scope)
            if again.worst is not None and again.worst < _margin(result, golden):
                raise Unfit(Unfit.UNCONFIRMED)
            if self.dtype == "float64" and is_chaotic(golden):
                raise Unfit(Unfit.UNSTABLE)
        return Verdict(self.draft, golden, done, result)

    def _golden(self) -> Golden:
        bare, dtype = self._bare, self.judged_in
        with np.errstate(all="ignore"):
            try:
                scales = measure_scales(bare.case, dict(bare.expected), self._runs)
            except Refused:
                raise Unfit(Unfit.UNSTABLE) from None
            golden = replace(bare, scales=scales, dtypes=(dtype,))
            _require_sharp(golden, "float32" if dtype == "float64" else dtype)
            if dtype in HALF and not instability(golden, dtype, self._runs) < 1:
                raise Unfit(Unfit.UNSTABLE)
            golden = with_element_scales(golden, self._runs)
            if self._runs.count > _Runs.count:  # Only these raise an element above its tensor.
                _require_sharp(golden, dtype)
        return golden


def _margin(failure: Result, golden: Golden) -> float:
    """Among subnormal numbers, the order of a kernel's steps decides how many digits are left."""
    assert failure.divergence
    largest = abs(golden.expected[failure.divergence.step][failure.divergence.tensor]).max()
    return MARGIN * (4 if 0 < largest < SMALLEST_NORMAL[failure.dtype] else 1)


def _require_sharp(golden: Golden, dtype: str) -> None:
    if not min(role_sharpness(golden, dtype).values()) > 1:
        raise Unfit(Unfit.BLUNT)


def is_chaotic(golden: Golden) -> bool:
    """Whether it magnifies errors more than float32's noise can show, which saturates."""

    def nudged(name: str, value: Array) -> Array:
        error = NUDGE * (2 * uniform(seed_of(name), value.shape) - 1)
        return value if is_integer(value) or name in fixed else value * (1 + error)

    fixed = exact_inputs(golden.case)
    steps = steps_of(replay(NumpyBackend(), map_arrays(golden.case, nudged), "float64"))
    return any(
        abs(steps[number][unmastered(name)] - value).max() > 8 * NUDGE * golden.scales[number][name]
        for number, tensors in golden.expected.items()
        for name, value in tensors.items()
    )


def _expected(draft: Draft) -> Steps:
    backend, strict, case = NumpyBackend(), _Strict("float64"), draft.case
    backend.arithmetic = lambda dtype: strict
    steps = steps_of(replay(backend, case, "float64"))
    expected = {
        number: {
            name: steps[number][unmastered(name)]
            for name in names
            if not is_unstarted(case, number, name)
        }
        for number, names in enumerate(draft.survey.plans)
    }
    finite = all(np.isfinite(value).all() for step in expected.values() for value in step.values())
    if strict.is_undefined or not finite:
        raise Unfit(Unfit.UNDEFINED)
    return expected


def whole_golden(verdict: Verdict) -> Golden:
    """In every dtype that suits it, as the recorder would write it."""
    case = verdict.draft.case
    with np.errstate(all="ignore"):
        golden = with_element_scales(calibrate(case, dict(verdict.golden.expected)))
    provenance = {
        "recorder": f"backproof {backproof.__version__}",
        "source": "the NumPy reference",
        "dtype": "float64",
        "numpy": np.__version__,
    }
    return replace(golden, provenance=provenance)
