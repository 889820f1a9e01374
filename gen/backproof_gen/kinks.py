"""Keep a finite difference off the kinks of ReLU and its kin.

Among a million ReLUs some argument is nearer to 0 than the difference's step. With zero biases
and blank inputs, many are exactly 0.
"""

from collections.abc import Callable

import numpy as np

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.interface.replay import replay
from backproof.judge.finite_difference import Line
from backproof.model.case import Case
from backproof.tensors.arrays import Array, Tensors

# Far beyond a difference's step, and too small to leave the case's range of values.
SHIFT = 1e-4


def crosses(line: Line, h: float) -> bool:
    """Whether the argument of some kink has different signs at `-h` and `h`."""
    before, after = (_sides(line.at(side * h)) for side in (-1, 1))
    return not all(map(np.array_equal, before, after))


def clear_step(line: Line, h: float) -> float | None:
    """The longest of a few steps from `h` down that crosses no kink."""
    return next((step for step in (h, h / 10, h / 100) if not crosses(line, step)), None)


def beside(line: Line, gradients: Callable[[Case], Tensors]) -> Line:
    """The same line, from a point on it where the arguments that sat on a kink are clear of it."""
    nearby = line.at(SHIFT)
    # The direction must stay that of the old point: a bias that was 0 would now hardly move.
    shifted = Line(line.case, gradients(nearby))
    shifted.case, shifted.step = nearby, nearby.steps[0]
    return shifted


def _sides(case: Case) -> list[Array]:
    sides: list[Array] = []

    class Watching(Arithmetic):
        def sign(self, z: Array) -> Array:
            sides.append(z > 0)
            return super().sign(z)

        def compared(self, z: Array) -> Array:
            sides.append(np.argsort(z, axis=-1, kind="stable"))
            return z

    backend = NumpyBackend()
    backend.arithmetic = Watching
    replay(backend, case, "float64")
    return sides
