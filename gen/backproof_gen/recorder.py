"""Record one case with Keras in float64, and cross-check it."""

from dataclasses import replace

import msgspec
import numpy as np

import backproof
from backproof.generate.calibration import Refused, calibrate
from backproof.generate.element_scales import with_element_scales
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.judge.finite_difference import Line, isolate
from backproof.model.case import Case
from backproof.model.golden import Golden
from backproof.model.gradients import is_unstarted, own_gradients
from backproof.model.placement import placement_tensors
from backproof.model.plan import StepPlan, plan
from backproof.tensors.arrays import Tensors, is_integer
from backproof.tensors.names import unmastered
from backproof_gen import kinks
from backproof_gen.keras_backend.backend import load_on_tensorflow

# The central difference's own error is about STEP^2 from curvature and 1e-16 / STEP from rounding.
STEP = 1e-7
SLOPE_TOLERANCE = 1e-6
ROUNDING = 1e-14


class Recorder:
    def __init__(self, source: backproof.Backend | None = None) -> None:
        self._source = source or load_on_tensorflow()
        self._numpy = backproof.load_backend("numpy")

    def record(self, case: Case) -> Golden:
        """Raises `Refused` unless a finite difference and the NumPy backend confirm the values."""
        golden = with_element_scales(calibrate(case, self.expected(case)))
        second = judge(golden, replay(self._numpy, case, "float64"), "float64")
        if second.status != "pass":
            raise Refused(f"the NumPy backend disagrees with Keras: {second.message}")
        return replace(golden, provenance=self.provenance(case))

    def expected(self, case: Case) -> dict[int, Tensors]:
        """Keras's tensors for each checked step, confirmed by a finite difference."""
        whole = msgspec.structs.replace(case, mesh={}, placements={})
        steps = self._run(_with_predecessors(whole))
        expected = {}
        for number, (step, names) in enumerate(zip(case.steps, plan(case), strict=True)):
            if step.checked:
                started = {k: v for k, v in names.items() if not is_unstarted(case, number, k)}
                expected[number] = _planned(steps[number] | placement_tensors(case, step), started)
                if step.differentiates:
                    own = own_gradients(case, steps, number)
                    self._confirm_gradients(isolate(whole, steps, number), own, number)
        return expected

    def provenance(self, case: Case) -> dict[str, str]:
        return {
            "recorder": f"backproof {backproof.__version__}",
            "source": self._source.version,
            "dtype": "float64",
            "numpy": np.__version__,
            "seed": case.id,
        }

    def _run(self, case: Case) -> dict[int, Tensors]:
        done = replay(self._source, case, "float64")
        if done.status:
            raise Refused(f"Keras cannot run it: {done.message}\n{done.output}".strip())
        return done.steps

    def _confirm_gradients(self, alone: Case, gradients: Tensors, number: int) -> None:
        def forward(moved: Case) -> Tensors:
            return self._run(moved)[0]

        line = Line(alone, gradients)
        measured = line.measured(forward, STEP)
        allowed = SLOPE_TOLERANCE * line.claimed.magnitude + ROUNDING * measured.magnitude
        if not abs(measured.value - line.claimed.value) <= allowed and kinks.crosses(line, STEP):
            # A difference across a kink is no derivative. It is taken again where it crosses
            # none, and is allowed no more error than before.
            if not (h := kinks.clear_step(line, STEP)):
                line = kinks.beside(line, forward)
                h = kinks.clear_step(line, STEP) or STEP
            measured = line.measured(forward, h)
        if not abs(measured.value - line.claimed.value) <= allowed:
            raise Refused(
                f"step {number}: Keras's gradients give the slope {line.claimed.value:.9g}, "
                f"but a finite difference gives {measured.value:.9g}"
            )


def _with_predecessors(case: Case) -> Case:
    """Also keep the steps whose weights and states a checked backward pass starts from."""
    keep: set[int] = set()
    updated = 0
    for number, step in enumerate(case.steps):
        if step.checked:
            keep |= {number, number - 1, updated} if step.differentiates else {number}
        updated = number if step.updates else updated
    steps = (msgspec.structs.replace(s, checked=n in keep) for n, s in enumerate(case.steps))
    return msgspec.structs.replace(case, steps=tuple(steps))


def _planned(tensors: Tensors, names: StepPlan) -> Tensors:
    planned = {}
    for name, declared in names.items():
        value = tensors.get(unmastered(name))
        if value is None or value.shape != declared.shape:
            raise Refused(f"Keras gave no {name} of shape {list(declared.shape)}")
        if not is_integer(value) and (value.dtype != np.float64 or not np.isfinite(value).all()):
            raise Refused(f"Keras's {name} is not finite float64")
        planned[name] = value
    return planned
