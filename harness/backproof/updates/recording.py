"""Record an optimizer's goldens from its reference, and measure their scales with the same."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle, islice, product

import numpy as np
from msgspec.structs import replace

from backproof.functions.noise import RUNS, Noise, noise_for
from backproof.functions.recording import calibrated, guarded
from backproof.generate.drawing import Draw, draw, seed_of, uniform
from backproof.generate.runs import NoisyRuns, Purpose, Steps
from backproof.model.case import Case, Step, map_arrays, prepare
from backproof.model.golden import Golden
from backproof.model.options import with_defaults
from backproof.model.spec import Optimizer
from backproof.system.errors import Refused
from backproof.tensors.arrays import Array, Shape
from backproof.tensors.dtypes import HALF, numpy_dtype
from backproof.tensors.names import with_role
from backproof.updates.framework import Pair

SIZES = (1, 2, 0.5, 0.25)
"""Of the gradients in turn. They shrink too, so that a running maximum holds."""
VALUES = Draw(low=0.25, bits=8)
STEPS_PER_WEIGHT = 2
SMALLEST_WEIGHT = 2.0**-40
KINK_RUNS, NUDGE = 3, 1 / 8
CAST_SHARE, CAST_SAMPLE = 1 / 4, 8
"""Rounding to 16 bits changes a typical step by far less, though it may flip one element's sign."""
CAST_ROUNDING = 2.0**-20
"""The weights themselves may pass through float32."""
FEWER_RUNS = 2
"""Than for a function: each has many steps, and so many roundings."""
CONSTANTS = 1 / 4
"""`1 - beta^t` magnifies the rounding of `beta` a thousandfold. That error has a known bound, so it
needs less than float32's K of room."""


@dataclass(frozen=True)
class Recorder:
    pair: Pair
    name: str
    shapes: Mapping[str, Shape]
    rate: float | None
    dtypes: tuple[str, ...]
    seed: int

    def record(
        self,
        label: str,
        count: int,
        *,
        gain: Callable[[int, Shape], Array | float] = lambda number, shape: 1,
        rates: Sequence[float] = (1,),
        idle: Mapping[int, Sequence[str]] | None = None,
        zeros: Sequence[str] = (),
    ) -> Golden:
        """`gain` and `rates` are factors on a step's gradients and on the learning rate."""
        steps = []
        for number, (size, rate) in enumerate(islice(zip(cycle(SIZES), cycle(rates)), count)):
            skipped = tuple((idle or {}).get(number, ()))
            gradients = {
                with_role(name, "grad"): self._draw(name, label, number, size * gain(number, shape))
                for name, shape in self.shapes.items()
                if name not in skipped
            }
            checked = number < 4 or number == count - 1 or number.bit_count() == 1
            rate *= 1 if self.rate is None else self.rate
            steps.append(
                Step(learning_rate=rate, tensors=gradients, no_grad=skipped, checked=checked)
            )
        initial = {
            name: self._draw(name, label, "initial", name not in zeros) for name in self.shapes
        }
        rule = Optimizer("custom", {"name": self.name, "keywords": self.pair.options})
        case = Case(id=f"{self.name}/{label}", optimizer=rule, initial=initial, steps=tuple(steps))
        case = self._with_visible_steps(with_defaults(case))
        expected, again = (self._run(case, None) for _ in range(2))
        for number, name in ((n, name) for n, tensors in expected.items() for name in tensors):
            if not np.isfinite(value := expected[number][name]).all():
                raise Refused(f"the reference gives NaN or infinity in step {number}.")
            if abs(value - again[number][name]).max() > 2.0**-40 * abs(value).max():
                raise Refused(
                    "the reference is random, or its instances share state: two runs differ."
                )
        if label == "basic":
            self._require_harmless_casts(case, expected)
        return calibrated(case, expected, self.dtypes, self._noisy_runs(case, expected))

    def _require_harmless_casts(self, case: Case, expected: Steps) -> None:
        """A cast also copies. Where it is ignored, a later write can reach the state instead."""
        early = replace(case, steps=case.steps[:4])
        for number, tensors in enumerate(self.pair.run_with_casts(prepare(early, "float64"))):
            for name, start in case.weights.items():
                exact = expected[number][name]
                gap, moved = (np.median(abs(one - exact)) for one in (tensors[name], start))
                if (
                    start.size >= CAST_SAMPLE
                    and gap > CAST_SHARE * moved + CAST_ROUNDING * abs(start).max()
                ):
                    raise Refused(
                        f"the reference's casts do more than round: step {number} changes if they "
                        "are ignored, as if one were needed to copy a tensor. Give the reference "
                        "float64 state, with functools.partial if it has an argument for that."
                    )

    def _draw(self, name: str, label: str, when: object, factor: Array | float) -> Array:
        values = draw(VALUES, self.shapes[name], seed_of(self.seed, label, when, name))
        return np.asarray(values * factor + 0.0, np.float32)

    def _with_visible_steps(self, case: Case) -> Case:
        """Shrink the weights to the size of a few steps, which rounding then cannot hide.

        The first keeps its size, where decay and anything else that reads a weight shows best.
        """
        early = replace(case, steps=case.steps[:2])
        after, initial = self._run(early, None)[len(early.steps) - 1], dict(case.initial)
        for name in list(initial)[len(initial) > 1 :]:
            moved = float(np.median(abs(after[name] - initial[name]))) * STEPS_PER_WEIGHT
            if SMALLEST_WEIGHT < moved < 1:
                initial[name] = initial[name] * np.float32(2.0 ** round(math.log2(moved)))
        return replace(case, initial=initial)

    def _jumps(self, case: Case, expected: Steps) -> Steps:
        """A run that is exact, except that it takes the other side of every kink that is near.

        Where a step follows a sign, as Lion's does, 16-bit state decides some elements differently,
        and a few noisy runs would not find them all. They show as bends when the gradients move.
        """
        stride = {
            name: max(abs(tensors[name] - start).max() / (n + 1) for n, tensors in expected.items())
            for name, start in case.weights.items()
        }
        found = {number: dict(tensors) for number, tensors in expected.items()}
        for attempt in range(KINK_RUNS):
            up, down = (self._run(_nudged(case, attempt, way * NUDGE), None) for way in (1, -1))
            for number, name in product(expected, stride):
                exact = expected[number][name]
                bend = up[number][name] + down[number][name] - 2 * exact
                jumps = abs(bend) > stride[name] / 2
                found[number][name] = np.where(jumps, exact + bend, found[number][name])
        return found

    def _noisy_runs(self, case: Case, expected: Steps) -> NoisyRuns:
        jumps = cache(partial(self._jumps, case, expected))

        @cache
        def runs(purpose: Purpose, dtype: str) -> list[Steps]:
            if purpose == "tensor":
                return runs("element", dtype)
            rounded, held = prepare(case, dtype), numpy_dtype(dtype)
            count = 0 if purpose == "tanh" else RUNS[purpose] // FEWER_RUNS
            noises = (noise_for(purpose, dtype, run) for run in range(count))
            found = (
                self._run(rounded, n._replace(constants=n.constants * CONSTANTS)) for n in noises
            )
            stored = [
                {n: {k: v.astype(held) for k, v in t.items()} for n, t in s.items()} for s in found
            ]
            return [*stored, jumps()] if dtype in HALF else stored

        return runs

    def _run(self, case: Case, noise: Noise | None) -> Steps:
        def steps() -> Steps:
            wide = map_arrays(case, lambda _, value: value.astype(np.float64))
            yielded = zip(case.steps, self.pair.run_reference(wide, noise), strict=True)
            return {
                number: {name: np.array(tensors[name], np.float64) for name in case.weights}
                for number, (step, tensors) in enumerate(yielded)
                if step.checked
            }

        found: Steps = guarded(steps)
        return found


def _nudged(case: Case, attempt: int, share: float) -> Case:
    """Each element of each gradient is larger or smaller by this share."""

    def moved(number: int, name: str, value: Array) -> Array:
        up = uniform(seed_of(attempt, number, name), value.shape) < 0.5
        return np.asarray(value * np.where(up, 1 + share, 1 - share))

    steps = (
        replace(step, tensors={k: moved(n, k, v) for k, v in step.tensors.items()})
        for n, step in enumerate(case.steps)
    )
    return replace(case, steps=tuple(steps))
