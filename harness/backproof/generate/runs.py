"""Where the noisy runs that measure a golden's scales come from."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from backproof.generate.noise import (
    HardwareTanh,
    Jittered,
    NoisyArithmetic,
    RoundedAngles,
    noisy_replay,
)
from backproof.interface.replay import Replay
from backproof.model.case import Case
from backproof.system.errors import Refused
from backproof.tensors.arrays import Array, Tensors

Steps: TypeAlias = dict[int, Tensors]
Purpose: TypeAlias = Literal["tensor", "element", "stability", "tanh", "wide"]
"""To measure the tensors' scales, the elements', or whether a 16-bit dtype is stable; or to add the
hardware's tanh, or the errors that only float32 and float64 show, such as those of large angles."""
NoisyRuns: TypeAlias = Callable[[Purpose, str], Iterable[Steps]]
"""The runs for a purpose, in a dtype. A case may need none for `tanh` and `wide`."""

ARITHMETIC: dict[Purpose, list[type[NoisyArithmetic]]] = {
    "tensor": [NoisyArithmetic] * 16,
    # The plain runs show errors that drift one way, which jitter would hide.
    "element": [*[NoisyArithmetic] * 4, *[Jittered] * 12],
    "stability": [NoisyArithmetic] * 8,
    "tanh": [HardwareTanh] * 8,
    "wide": [RoundedAngles] * 8,
}


class NumpyRuns:
    """Those of the NumPy backend, for the ops of the catalogue."""

    def __init__(self, case: Case) -> None:
        self.case = case

    def __call__(self, purpose: Purpose, dtype: str) -> Iterator[Steps]:
        for number, arithmetic in self.chosen(purpose, dtype):
            if purpose not in ("tanh", "wide") or purpose in self._needed:
                yield self.run(dtype, number, arithmetic)

    def chosen(self, purpose: Purpose, dtype: str) -> list[tuple[int, type[NoisyArithmetic]]]:
        """Each run's number, which seeds it, and its arithmetic."""
        return list(enumerate(ARITHMETIC[purpose]))

    def run(self, dtype: str, number: int, arithmetic: type[NoisyArithmetic]) -> Steps:
        return steps_of(noisy_replay(self.case, dtype, number, arithmetic))

    @cached_property
    def _needed(self) -> set[str]:
        return _calls(self.case)


def steps_of(done: Replay) -> Steps:
    if done.status:
        raise Refused(f"the NumPy backend cannot run it: {done.message}\n{done.output}")
    return done.steps


def _calls(case: Case) -> set[str]:
    """The purposes of the primitives with runs of their own that a kernel may call here."""
    calls = set()

    class Watching(NoisyArithmetic):
        def angle(self, z: Array) -> Array:
            calls.add("wide")
            return z

        def tanh(self, z: Array) -> Array:
            calls.add("tanh")
            return super().tanh(z)

        def sigmoid(self, z: Array) -> Array:
            return np.asarray((1 + self.tanh(z / 2)) / 2)

    noisy_replay(case, "float32", 0, Watching)
    return calls
