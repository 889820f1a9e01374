"""The primitives that the NumPy backend computes with."""

import math

import numpy as np

from backproof.tensors.arrays import Array, SparseRows
from backproof.tensors.dtypes import HALF, numpy_dtype


class Arithmetic:
    """Floating-point arithmetic in one dtype, which layers and optimizers hold as `fp`.

    A 16-bit run works as 16-bit kernels do: it computes in float32 and rounds what it stores.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.storage = numpy_dtype(dtype)
        self.working = numpy_dtype("float32" if dtype in HALF else dtype)

    def load(self, x: Array) -> Array:
        return x.astype(self.working)

    def store(self, x: Array) -> Array:
        return np.asarray(x).astype(self.storage)

    def round(self, x: Array) -> Array:
        return self.load(self.store(x)) if self.dtype in HALF else x

    def matmul(self, a: Array, b: Array) -> Array:
        return self.round(a @ b)

    def sum(self, x: Array, axis: int = 0) -> Array:
        return self.round(x.sum(axis))

    def add_rows(self, sparse: SparseRows) -> Array:
        return sparse.dense()

    def either_sum(self, terms: Array, other_terms: Array) -> Array:
        """A sum over the last axis that algebra gives in two ways. Noisy runs try both."""
        return self.sum(terms, -1)

    def wide(self, x: Array) -> Array:
        """A value that kernels keep in float32 whatever they store, such as a scan's state."""
        return x

    def telescoped(self, x: Array, *terms: Array, rounded: bool = False) -> Array:
        """`x`, which a chunked scan gets from sums of `terms` over time, the first axis.

        Most of those sums cancels, but not their errors. The terms may be `rounded` to 16 bits.
        """
        return x

    def cancelling(self, x: Array, term: Array) -> Array:
        """`x`, which is a difference with `term`. Where it is far smaller, `term`'s error shows."""
        return x

    def add_decayed(self, decay: float, old: Array | float, new: Array) -> Array:
        return self.round(decay * old + new)

    def sigmoid(self, z: Array) -> Array:
        return self.round(np.exp(-np.logaddexp(0, -z)))

    def tanh(self, z: Array) -> Array:
        return self.round(np.tanh(z))

    def exp(self, z: Array) -> Array:
        return self.round(np.exp(z))

    def log(self, z: Array) -> Array:
        return self.round(np.log(z))

    def rsqrt(self, z: Array) -> Array:
        return self.round(1 / np.sqrt(z))

    def angle(self, z: Array) -> Array:
        """An angle in float64. Kernels of 32 bits or fewer take it in float32, as noisy runs do."""
        return z

    def sin(self, z: Array) -> Array:
        return self.round(np.sin(z))

    def cos(self, z: Array) -> Array:
        return self.round(np.cos(z))

    def normal_cdf(self, z: Array) -> Array:
        """`(1 + erf(z / sqrt(2))) / 2`. NumPy has no `erf`."""
        arguments = (np.ravel(z).astype(np.float64) / -math.sqrt(2)).tolist()
        twice = np.fromiter(map(math.erfc, arguments), self.working, len(arguments))
        return self.round(twice.reshape(np.shape(z)) / 2)

    def power(self, base: float, exponent: int) -> float:
        return float(self.working.type(base**exponent))

    def near_one(self, beta: float) -> float:
        """A computed decay rate, whose rounding `1 - beta` magnifies."""
        return beta

    def sign(self, z: Array) -> Array:
        """Every branch on a sign, as in ReLU, comes here, so that noisy runs can perturb it."""
        sign: Array = np.sign(z)
        return sign

    def unspecified(self, z: Array) -> None:
        """Where `z` is 0, right backends differ and no option names the side. A search redraws."""

    def compared(self, z: Array) -> Array:
        """Values that are about to be ranked along the last axis, as by a maximum or a top-k.

        Every selection comes here, so that noisy runs can swap those that are nearly equal.
        """
        return z
