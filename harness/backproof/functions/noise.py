"""The errors that a right kernel may make in one primitive, for arrays held in float64.

An error is a hash of the value, as a real rounding is. So equal values stay equal, `x - max(x)`
keeps its zero, and a value that is computed twice comes out the same.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from backproof.generate.drawing import seed_of, uniform
from backproof.generate.noise import HardwareTanh
from backproof.generate.runs import Purpose
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import EPS, HALF, SMALLEST_NORMAL

RUNS: dict[Purpose, int] = {"element": 16, "stability": 6, "tanh": 8, "wide": 8}
LONG_SUM = 1024
SATURATING = ("tanh", "sigmoid")
_ONE = int(np.float64(1).view(np.int64))
_BELOW_FLOAT32 = 2**29 - 1


class Noise(NamedTuple):
    """One run's errors. It is all numbers, so one compiled program serves every run."""

    salt: int = 0
    dropped: int = 0
    """The bits of a float64 that the dtype lacks."""
    least_normal: float = 0.0
    least: float = 1.0
    operands: float = 0.0
    constants: float = 0.0
    """For values that depend on no input, such as angles, which right kernels keep in float32."""
    saturating: float = 0.0
    hardware: float = 0.0
    sums: float = 0.0
    """Times the root of a long sum's length: simple kernels add one term at a time."""


def noise_for(purpose: Purpose, dtype: str, run: int) -> Noise:
    """The runs for stability err about as real kernels do, and the others three times as much."""
    eps, single, plain = EPS[dtype], EPS["float32"], purpose == "stability"
    return Noise(
        salt=seed_of(purpose, dtype, run) >> 1 | 1,
        dropped=int(eps / EPS["float64"]) - 1,
        least_normal=SMALLEST_NORMAL[dtype],
        least=SMALLEST_NORMAL[dtype] * eps,
        operands=eps / 4 if plain else eps,
        constants=single if dtype in HALF or purpose == "wide" else 0.0,
        saturating=0.0 if plain else eps / 2,
        hardware=HardwareTanh.SHARE if purpose == "tanh" else 0.0,
        sums=single / 16 if purpose == "wide" else 0.0,
    )


def uneven(dy: Array, noise: Noise) -> Array:
    """Give each element of a constant upstream gradient an error of its own.

    With one error for all, a gradient that cancels to zero, as that of a softmax's sum does, would
    cancel in the noisy runs too. In a kernel that is arranged otherwise it does not.
    """
    if dy.size < 2 or dy.min() < dy.max():
        return dy
    return np.asarray(dy * (1 + noise.operands * (2 * uniform(noise.salt, dy.shape) - 1)))


class Errors:
    """Applies a run's noise with `xp`, which is NumPy or its like.

    Only arithmetic gets any. What moves, compares or selects values is exact in every kernel.
    """

    def __init__(self, noise: Noise, xp: Any, needs: set[str]) -> None:
        self.noise, self.xp, self.needs = noise, xp, needs

    def operand(self, x: Any, terms: int = 1) -> Any:
        """`terms` is the length of the sum that it enters."""
        return x * (1 + (self.noise.operands + self._summing(terms)) * self._scatter(x))

    def from_log(self, total: Any) -> Any:
        """A sum whose log was taken. Kernels save that log, and undo it in the backward pass."""
        size = abs(self.xp.log(self.xp.where(total > 0, total, 1)))
        return total * self.xp.exp(self.noise.operands / 2 * size * self._scatter(total))

    def constant(self, x: Any) -> Any:
        """An operand of a primitive whose result depends on no input. Counts stay exact."""
        self.needs.add("wide")
        inexact = x.view(np.int64) & _BELOW_FLOAT32 != 0
        return x * (1 + self.noise.constants * inexact * self._scatter(x))

    def saturated(self, name: str, z: Any, y: Any) -> Any:
        """Fast versions of tanh and the sigmoid have an absolute error."""
        self.needs.add("tanh")
        bound = self.xp.minimum(HardwareTanh.RELATIVE * abs(y), HardwareTanh.ABSOLUTE)
        bound = bound if name == "tanh" else HardwareTanh.ABSOLUTE / 2
        y = y + (self.noise.saturating + self.noise.hardware * bound) * self._scatter(z)
        return self.xp.clip(y, -1, 1) if name == "tanh" else 1 - abs(1 - abs(y))

    def result(self, y: Any, terms: int = 1) -> Any:
        """Rounded to the dtype, but without overflow, which a right kernel avoids."""
        if terms > LONG_SUM:
            y = y * (1 + self._summing(terms) * self._scatter(y))
        noise, xp = self.noise, self.xp
        rounded = ((y.view(np.int64) + (noise.dropped >> 1)) & ~noise.dropped).view(np.float64)
        subnormal = abs(y) < noise.least_normal
        if xp is np and not subnormal.any():
            return rounded
        return xp.where(subnormal, xp.rint(y / noise.least) * noise.least, rounded)

    def _summing(self, terms: int) -> Any:
        if terms <= LONG_SUM:
            return 0.0
        self.needs.add("wide")
        return self.noise.sums * math.sqrt(terms)

    def _scatter(self, x: Any) -> Any:
        """In [-1, 1), from the magnitude of `x`. It is 0 at 1, so a mask stays a mask."""
        bits = (x.view(np.int64) - _ONE) << 1
        return ((bits ^ (bits >> 32)) * self.noise.salt) * 2.0**-63
