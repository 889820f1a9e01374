"""The NumPy backend with the small errors that correct kernels make."""

import numpy as np

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.generate.drawing import seed_of
from backproof.interface.replay import Replay, replay
from backproof.model.case import Case, map_arrays
from backproof.model.spec import declaration_of
from backproof.tensors.arrays import Array, is_integer
from backproof.tensors.dtypes import EPS, HALF
from backproof.tensors.names import role_of, with_role

CHUNK = 64


def chunk_sums(*terms: Array, power: int) -> Array:
    """For each time step, the norm of all the terms in its chunk of a scan."""
    powers = np.add.reduce([abs(term) ** power for term in terms])
    sums = np.add.reduceat(powers, range(0, len(powers), CHUNK)) ** (1 / power)
    return np.repeat(sums, CHUNK, 0)[: len(powers)]


def _off_by(x: Array, relative: Array) -> Array:
    """A masked logit stays minus infinity, whatever the error's sign."""
    return np.asarray(x + np.where(x == -np.inf, np.zeros_like(x), x) * relative)


class NoisyArithmetic(Arithmetic):
    def __init__(self, dtype: str, random: np.random.Generator, direction: int) -> None:
        super().__init__(dtype)
        self.random, self.direction, self.eps = random, direction, EPS[dtype]

    def sum(self, x: Array, axis: int = 0) -> Array:
        """One term after another, which is less accurate than NumPy's pairwise sum."""
        return self.round(np.take(np.cumsum(x, axis), -1, axis) if x.size else x.sum(axis))

    def wide(self, x: Array) -> Array:
        return np.asarray(x + x * self._fast_error(x))

    def telescoped(self, x: Array, *terms: Array, rounded: bool = False) -> Array:
        error = chunk_sums(*terms, power=1) / 4
        if rounded and self.dtype in HALF:
            error = chunk_sums(*terms, power=2) / 4 * (self.eps / EPS["float32"])
        return x + error * self._fast_error(x)

    def cancelling(self, x: Array, term: Array) -> Array:
        return np.where(4 * abs(x) < abs(term), x + term * (self.eps / 2 * self.direction), x)

    def add_decayed(self, decay: float, old: Array | float, new: Array) -> Array:
        """Every other run rounds twice, as unfused kernels do. In a long run that drifts."""
        if decay < 1 / 4 and isinstance(old, np.ndarray):  # As `old + (1 - decay) * (x - old)`.
            return self.round(self.cancelling(decay * old + new, old))
        if self.direction > 0 or not isinstance(old, np.ndarray):
            return super().add_decayed(decay, old, new)
        return self.round(self.round(decay * old) + new)

    def sigmoid(self, z: Array) -> Array:
        return self._perturbed(super().sigmoid(z))

    def tanh(self, z: Array) -> Array:
        return self._perturbed(super().tanh(z))

    def normal_cdf(self, z: Array) -> Array:
        return self._perturbed(super().normal_cdf(z))

    def exp(self, z: Array) -> Array:
        """As `2^(z * log2(e))`, whose product is rounded."""
        return super().exp(_off_by(z, self._fast_error(z)))

    def log(self, z: Array) -> Array:
        return self.round(super().log(z) + self._fast_error(z))

    def rsqrt(self, z: Array) -> Array:
        return self.round(super().rsqrt(z) * (1 + self._fast_error(z)))

    def angle(self, z: Array) -> Array:
        """For the wider dtypes, see `RoundedAngles`."""
        return z + z * self._fast_error(z) if self.dtype in HALF else z

    def sin(self, z: Array) -> Array:
        return self.round(super().sin(z) + self._fast_error(z))

    def cos(self, z: Array) -> Array:
        return self.round(super().cos(z) + self._fast_error(z))

    def power(self, base: float, exponent: int) -> float:
        """Off by up to half an ulp more, which `1 - beta^t` magnifies."""
        error = self.random.uniform(-0.25, 0.25) * EPS["float32"] if exponent > 1 else 0
        return super().power(base, exponent) * (1 + error)

    def near_one(self, beta: float) -> float:
        return beta + (beta > 15 / 16) * self.direction * EPS["float32"] / 4

    def sign(self, z: Array) -> Array:
        """Shifts `z` an ulp up in some runs and down in others, to try both sides of a kink."""
        return super().sign(z + (z != 0) * abs(z).max(initial=0) * self.eps * self.direction)

    def compared(self, z: Array) -> Array:
        """Every other run swaps neighbours in rank that are within 2 ulp, but not equal."""
        if self.direction > 0 or z.shape[-1] < 2:
            return z
        order = np.argsort(z, axis=-1)
        ranked = np.take_along_axis(z, order, -1)
        margin = 2 * self.eps * np.where(np.isfinite(z), abs(z), 0).max(-1, keepdims=True)
        apart = ~(np.diff(ranked, axis=-1, prepend=-np.inf) <= margin)
        # Each run of close values is mirrored about its lowest.
        lowest = np.maximum.accumulate(np.where(apart, ranked, -np.inf), -1)
        swapped = np.empty_like(z)
        np.put_along_axis(swapped, order, np.where(apart, ranked, lowest - (ranked - lowest)), -1)
        return swapped

    def _fast_error(self, z: Array) -> Array:
        """That of a GPU's fast functions, which work in float32 whatever is stored."""
        return np.asarray((2 * self.random.random(np.shape(z), np.float32) - 1) * EPS["float32"])

    def _perturbed(self, y: Array) -> Array:
        error = (self.random.random(y.shape, np.float32) - 0.5) * self.eps
        return self.round(y + error)


class Jittered(NoisyArithmetic):
    """Each value that a kernel may store is also off by up to 1 ulp."""

    def round(self, x: Array) -> Array:
        error = (2 * self.random.random(np.shape(x), np.float32) - 1) * self.eps
        return super().round(_off_by(x, error))

    def either_sum(self, terms: Array, other_terms: Array) -> Array:
        """As FlashAttention does, whose softmax gradient does not cancel exactly."""
        return self.sum(self.round(other_terms), -1)


class HardwareTanh(Jittered):
    """NVIDIA's `tanh.approx.f32`, which cuDNN calls in float32.

    That instruction's error is a bound, not a rounding, so it needs less than float32's K of room.
    With a quarter of it here, it is allowed eight times over.
    """

    ABSOLUTE, RELATIVE, SHARE = 7.5e-6, 1.04e-5, 1 / 4

    def tanh(self, z: Array) -> Array:
        return self.load(super().tanh(z) + self._error(z))

    def sigmoid(self, z: Array) -> Array:
        """As `(1 + tanh(z / 2)) / 2`."""
        return self.load(super().sigmoid(z) + self._error(z / 2) / 2)

    def _error(self, z: Array) -> Array:
        bound = self.SHARE * np.minimum(self.RELATIVE * abs(np.tanh(z)), self.ABSOLUTE)
        return np.asarray(bound * (self.random.integers(0, 2, z.shape) * 2 - 1))


class RoundedAngles(Jittered):
    """An angle of 1,000 is off by 1,000 ulps of its sine in float32, but by none in 16 bits.

    So this error stays out of a tensor's scale, which all dtypes share.
    """

    def angle(self, z: Array) -> Array:
        return np.asarray(z + z * self._fast_error(z))


def exact_inputs(case: Case) -> set[str]:
    return {
        f"{node.name}/input/{name}"
        for node in case.nodes
        for name, port in declaration_of(node).inputs.items()
        if port.kind == "mask" or port.exact
    }


def noisy_replay(
    case: Case, dtype: str, run: int, arithmetic: type[NoisyArithmetic] = NoisyArithmetic
) -> Replay:
    """Replay with inputs and weights off by up to 1 ulp, and with noisy primitives."""
    random = np.random.default_rng(seed_of(case.id, dtype, run))
    fixed = exact_inputs(case)

    def jitter(name: str, value: Array) -> Array:
        # The gradients of a weight with a master copy are exact, or nothing could check the copy.
        exact = role_of(name) == "grad" and with_role(name, "master") in case.initial
        if is_integer(value) or name in fixed or (exact and dtype in HALF):
            return value
        eps = EPS[case.dtype_of(name, dtype)]
        return np.asarray(value * (1 + eps * random.uniform(-1, 1, value.shape)))

    backend = NumpyBackend()
    backend.arithmetic = lambda held_in: arithmetic(held_in, random, (-1) ** run)
    with np.errstate(all="ignore"):
        return replay(backend, map_arrays(case, jitter), dtype)
