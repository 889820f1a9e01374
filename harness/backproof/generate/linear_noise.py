"""Noisy runs for large cases, whose errors grow in proportion to eps.

They run in float32 with errors a thousand times its own, and nothing is rounded. So their result
hardly depends on the processor or on NumPy's version, and it serves two dtypes at once.
"""

import math

import numpy as np

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.generate.drawing import seed_of
from backproof.generate.noise import HardwareTanh, chunk_sums, exact_inputs
from backproof.generate.patterns import random_words
from backproof.interface.replay import Replay, replay
from backproof.model.case import Case, map_arrays
from backproof.tensors.arrays import Array, SparseRows, is_integer
from backproof.tensors.dtypes import EPS

NOISE_EPS = 2.0**-13
OFFSETS = 2**16
FAST_PRODUCTS = 8
"""Algorithms that save multiplications, such as Winograd's F(4, 3), lose about three bits."""


class _Errors:
    """Uniform, with a deviation of `NOISE_EPS / 2`. Each is a window of one random sequence."""

    def __init__(self, seed: int) -> None:
        self.seed, self.offsets = seed, np.random.PCG64(seed + 1)
        self.sequence: Array = np.zeros(0, np.float32)

    def like(self, x: Array) -> Array:
        if (needed := np.size(x) + OFFSETS) > len(self.sequence):
            self.sequence = np.subtract(random_words(self.seed, needed, "u1"), 127.5, dtype="f4")
            self.sequence *= NOISE_EPS * math.sqrt(3) / 256
        start = int(self.offsets.random_raw()) % OFFSETS
        return self.sequence[start : start + np.size(x)].reshape(np.shape(x))


class HalfNoise(Arithmetic):
    """A 16-bit kernel errs in each value that it may store. Its float32 sums add nothing."""

    def __init__(self, errors: _Errors) -> None:
        super().__init__("float32")
        self.errors = errors

    def round(self, x: Array, times: Array | None = None) -> Array:
        error = self.errors.like(x) * x
        if times is not None:
            error *= times
        error += x
        return np.asarray(error)

    def angle(self, z: Array) -> Array:
        return self.round(z, np.asarray(EPS["float32"] / EPS["float16"]))

    def telescoped(self, x: Array, *terms: Array, rounded: bool = False) -> Array:
        return x + chunk_sums(*terms, power=2) / 4 * self.errors.like(x) if rounded else x

    def either_sum(self, terms: Array, other_terms: Array) -> Array:
        return self.sum(self.round(other_terms), -1)

    def sigmoid(self, z: Array) -> Array:
        return np.asarray(super().sigmoid(z) + self.errors.like(z) / 2)

    def tanh(self, z: Array) -> Array:
        return np.asarray(super().tanh(z) + self.errors.like(z) / 2)

    def normal_cdf(self, z: Array) -> Array:
        return np.asarray(super().normal_cdf(z) + self.errors.like(z) / 2)


class WideNoise(HalfNoise):
    """In float32 and float64, long sums, `beta^t` and the hardware's tanh err too."""

    def matmul(self, a: Array, b: Array) -> Array:
        return self.round(a @ b, np.maximum(_scatter(a.shape[-1]), FAST_PRODUCTS))

    def sum(self, x: Array, axis: int = 0) -> Array:
        return self.round(x.sum(axis), _drift(x.shape[axis]))

    def wide(self, x: Array) -> Array:
        return self.round(x)

    def telescoped(self, x: Array, *terms: Array, rounded: bool = False) -> Array:
        return x + chunk_sums(*terms, power=1) / 4 * self.errors.like(x)

    def add_rows(self, sparse: SparseRows) -> Array:
        repeats = np.bincount(sparse.rows, minlength=sparse.shape[0])
        return self.round(sparse.dense().T, _drift(repeats)).T

    def power(self, base: float, exponent: int) -> float:
        error = float(self.errors.like(np.zeros(()))) if exponent > 1 else 0
        return float(base**exponent * (1 + error))

    def sigmoid(self, z: Array) -> Array:
        y = super().sigmoid(z)
        return y + self._hardware_error(2 * y - 1) / 2

    def tanh(self, z: Array) -> Array:
        y = super().tanh(z)
        return y + self._hardware_error(y)

    def exp(self, z: Array) -> Array:
        return super().exp(np.where(np.isfinite(z), z * (1 + self.errors.like(z)), z))

    def log(self, z: Array) -> Array:
        return np.asarray(super().log(z) + self.errors.like(z))

    def angle(self, z: Array) -> Array:
        return self.round(z)

    def sin(self, z: Array) -> Array:
        return np.asarray(super().sin(z) + self.errors.like(z))

    def cos(self, z: Array) -> Array:
        return np.asarray(super().cos(z) + self.errors.like(z))

    def _hardware_error(self, y: Array) -> Array:
        ulps = 2 * HardwareTanh.SHARE / EPS["float32"]
        bound = np.minimum(HardwareTanh.RELATIVE * abs(y), HardwareTanh.ABSOLUTE)
        return np.asarray(ulps * bound * self.errors.like(y))


def _scatter(terms: Array | int) -> Array:
    """Adding one term after another errs by the root of their number."""
    return np.asarray(np.maximum(1, np.sqrt(terms) / 4), np.float32)


def _drift(terms: Array | int) -> Array:
    """Terms of 8 bits take few values, so their rounding errors do not quite average out."""
    return np.asarray(_scatter(terms) + terms / 512, np.float32)


def linear_replay(case: Case, run: int, noise: type[HalfNoise]) -> Replay:
    errors = _Errors(seed_of(case.id, "noise", run))
    backend = NumpyBackend()
    backend.arithmetic = lambda _: noise(errors)
    jitter, fixed = noise(errors).round, exact_inputs(case)
    jittered = map_arrays(case, lambda name, x: x if is_integer(x) or name in fixed else jitter(x))
    return replay(backend, jittered, "float32")
