"""Record a golden from a user's reference, and measure its scales with noisy runs of the same."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from backproof.functions.data import normal, unit_gains
from backproof.functions.framework import Reference
from backproof.functions.noise import RUNS, Noise, noise_for, uneven
from backproof.functions.subject import Subject, kind_of, stored
from backproof.generate.calibration import instability, measure_scales
from backproof.generate.drawing import seed_of, uniform
from backproof.generate.element_scales import with_element_scales
from backproof.generate.runs import NoisyRuns, Purpose, Steps
from backproof.model.case import Case, Step, prepare
from backproof.model.golden import Golden
from backproof.model.spec import Node
from backproof.system.errors import BackproofError, Malformed, Refused
from backproof.tensors.arrays import Array, Shape, Tensors, is_integer
from backproof.tensors.dtypes import HALF, numpy_dtype
from backproof.tensors.names import qualify

REDRAWS = 8
NUDGE = 2.0**-18
ROOM = 0.5
"""If plain runs use more of a tensor's tolerance than this, it cannot cap its elements'."""
BROADCAST = 0.75
Gains: TypeAlias = Callable[[Shape], Array]
"""What the drawn values of a tensor are multiplied by."""


class Recorder:
    def __init__(
        self, subject: Subject, reference: Reference, dtypes: Sequence[str], seed: int
    ) -> None:
        self.subject, self.reference, self.seed = subject, reference, seed
        self.dtypes = tuple(dict.fromkeys(["float32", *dtypes]))
        inputs = subject.handed(self._widened(self._inputs("basic", unit_gains, 0)))
        outputs, seeded = guarded(reference.outputs, inputs, subject.variables)
        if subject.variables and not seeded:
            raise Refused(
                "no output of the reference has a gradient. To check the forward pass alone, "
                "name every floating-point input in constants."
            )
        self.results = {
            name: (
                kind_of(y, f"the output {name}", "real" if name in seeded else "constant"),
                y.shape,
            )
            for name, y in outputs.items()
        }

    def record(
        self,
        label: str,
        node: str = "",
        *,
        gains: Gains = unit_gains,
        broadcast: bool = False,
        without: Collection[str] = (),
    ) -> Golden:
        """The golden is offered in those of the dtypes in which the reference is stable."""
        subject, node = self.subject, node or self.subject.name
        upstream = self._upstream(label, gains, broadcast)
        inputs = self._clear_of_ties(label, gains, upstream)
        options = {
            "name": subject.name,
            "arguments": subject.kinds,
            "results": self.results,
            "keywords": subject.keywords,
        }
        tensors = qualify(inputs, node, "input") | qualify(upstream, node, "upstream")
        nodes = (Node(node, "function", options),)
        case = Case(id=f"{subject.name}/{label}", nodes=nodes, steps=(Step(tensors=tensors),))
        expected, again = (self._replay(case, None) for _ in range(2))
        for name, value in expected.items():
            if not np.isfinite(value).all():
                raise Refused(
                    f"the reference's {name} holds NaN or infinity. A shape is filled with "
                    "standard normal values; if those are out of its domain, give a tensor."
                )
            if abs(value - again[name]).max(initial=0) > 2.0**-40 * abs(value).max(initial=1):
                raise Refused(
                    f"the reference is random or keeps state: two calls give different {name}. "
                    "Pass what it draws, such as a dropout mask, as an input."
                )
        dtypes = tuple(dtype for dtype in self.dtypes if dtype not in without)
        return calibrated(case, {0: expected}, dtypes, self._noisy_runs(case))

    def _inputs(self, label: str, gains: Gains, attempt: int) -> Tensors:
        drawn = {
            name: normal(seed_of(self.seed, label, name, attempt), shape) * gains(shape)
            for name, shape in self.subject.drawn.items()
        }
        given = {name: stored(value) for name, value in self.subject.given.items()}
        return {name: np.asarray((drawn | given)[name]) for name in self.subject.kinds}

    def _upstream(self, label: str, gains: Gains, broadcast: bool) -> Tensors:
        upstream = {}
        for number, (name, (kind, shape)) in enumerate(self.results.items()):
            dy = normal(seed_of(self.seed, label, "upstream", name), shape) * gains(shape)
            if broadcast or dy.size == 1:  # By chance, a single value could be near 0 or 1.
                dy = np.full(shape, BROADCAST * (number + 2), np.float32)
            if kind == "real":
                upstream[name] = dy
        return upstream

    def _clear_of_ties(self, label: str, gains: Gains, upstream: Tensors) -> Tensors:
        """Draw again the elements that lie on a tie or a kink, where right kernels may differ."""
        inputs = self._inputs(label, gains, 0)
        for attempt in range(1, REDRAWS if self.subject.drawn else 0):
            if not (jumps := list(self._jumps(inputs, upstream, attempt))):
                break
            fresh = self._inputs(label, gains, attempt)
            for name, shape in self.subject.drawn.items():
                alike = [jump for jump in jumps if jump.shape == shape]
                inputs[name] = np.where(
                    np.any(alike, 0) if alike else True, fresh[name], inputs[name]
                )
        return inputs

    def _jumps(self, inputs: Tensors, upstream: Tensors, attempt: int) -> Iterator[Array]:
        """For each tensor that has any, the elements that are not smooth under a slight move."""
        moves = {
            name: inputs[name] * NUDGE * (2 * uniform(seed_of(name, attempt), shape) - 1)
            for name, shape in self.subject.drawn.items()
        }
        line = [
            self._run(
                inputs | {k: inputs[k] + at * v for k, v in moves.items()}, upstream, None, "f"
            )
            for at in range(-2, 3)
        ]
        for name, value in line[2].items():
            with np.errstate(all="ignore"):
                bend = abs(np.diff([tensors[name] for tensors in line], 2, axis=0)).max(0)
            if (jump := bend > 2.0**-22 * abs(value).max(initial=0) + 1e-12).any():
                yield jump

    def _noisy_runs(self, case: Case) -> NoisyRuns:
        @cache
        def runs(purpose: Purpose, dtype: str) -> list[Steps]:
            if purpose == "tensor":
                return runs("element", dtype)
            if purpose in ("tanh", "wide") and purpose not in self.reference.needs:
                return []
            rounded, held = prepare(case, dtype), numpy_dtype(dtype)
            noises = (noise_for(purpose, dtype, run) for run in range(RUNS[purpose]))
            return [
                {0: {k: v if is_integer(v) else v.astype(held) for k, v in tensors.items()}}
                for tensors in (self._replay(rounded, noise) for noise in noises)
            ]

        return runs

    def _replay(self, case: Case, noise: Noise | None) -> Tensors:
        step, node = case.steps[0], case.nodes[0].name
        upstream = self._widened(step.upstream(node))
        if noise:
            upstream = {name: uneven(dy, noise) for name, dy in upstream.items()}
        return self._run(step.inputs(node), upstream, noise, node)

    def _run(self, inputs: Tensors, upstream: Tensors, noise: Noise | None, node: str) -> Tensors:
        handed, variables = self.subject.handed(self._widened(inputs)), self.subject.variables
        outputs, dx = guarded(self.reference.run, handed, variables, self._widened(upstream), noise)
        if {k: v.shape for k, v in outputs.items()} != {k: v[1] for k, v in self.results.items()}:
            raise Refused("the shapes of the reference's outputs depend on the inputs' values.")
        tensors = qualify({name: outputs[name] for name in self.results}, node, "output")
        tensors |= qualify({name: dx[name] for name in variables}, node, "dx")
        return {name: stored(value) for name, value in tensors.items()}

    @staticmethod
    def _widened(tensors: Tensors) -> Tensors:
        """Copies, since a reference may overwrite its inputs."""
        return {name: stored(np.asarray(value)) for name, value in tensors.items()}


def calibrated(case: Case, expected: Steps, dtypes: tuple[str, ...], runs: NoisyRuns) -> Golden:
    """The golden is offered in those of the dtypes in which the noisy runs are stable."""
    with np.errstate(all="ignore"):
        golden = Golden(case, expected, measure_scales(case, expected, runs), dtypes)
        half = [dtype for dtype in dtypes if dtype in HALF]
        rough = [dtype for dtype in half if instability(golden, dtype, runs) > ROOM]
        golden = with_element_scales(golden, runs, uncapped=rough)
        unstable = [dtype for dtype in rough if instability(golden, dtype, runs) > ROOM]
    return replace(golden, dtypes=tuple(dtype for dtype in dtypes if dtype not in unstable))


def guarded(run: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return run(*arguments)
    except BackproofError:
        raise
    except Malformed as error:
        raise Refused(f"the reference cannot be used: {error}") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise Refused(f"the reference does not run in float64 on the CPU. {cause}") from error
