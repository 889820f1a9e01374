"""Seeded data that is the same on every machine and with every NumPy version."""

import hashlib
import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Array, Shape

Kind: TypeAlias = Literal["signed", "positive", "integer", "mask", "one_hot"]


def seed_of(*words: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, words)).encode()).digest()[:8], "big")


def uniform(seed: int, shape: Shape) -> Array:
    """Values in [0, 1). NumPy keeps a bit generator's stream stable, but not a distribution's."""
    bits = np.random.PCG64(seed).random_raw(math.prod(shape))
    return np.reshape((bits >> np.uint64(11)) * 2.0**-53, shape)


@dataclass(frozen=True)
class Draw:
    """Asks for random values whose magnitudes are uniform between `low` and `high`.

    `shape` may be left out wherever the op's declaration implies it. The kinds are `signed`,
    `positive`, `integer` (from `low` up to but not including `high`), `mask` (0 or 1) and
    `one_hot` (over the last axis). `bits` keeps so many leading bits of each value; with 8, a
    value that float16 can hold as a normal number is exact in both 16-bit types.
    """

    shape: Shape | None = None
    _: KW_ONLY
    high: float = 1.0
    low: float = 0.0
    kind: Kind = "signed"
    bits: int = 24

    def __post_init__(self) -> None:
        if self.shape is not None and not _is_shape(self.shape):
            raise InvalidCase(
                f"{self.shape!r} is not a shape, which is a tuple of sizes. "
                "Give values as a list or an array."
            )
        if self.kind not in get_args(Kind):
            raise InvalidCase(f"a Draw's kind is one of {get_args(Kind)}, not {self.kind!r}")
        if not self.low <= self.high:
            raise InvalidCase(f"a Draw needs low <= high, but has {self.low} and {self.high}")
        if not 1 <= self.bits <= 24:
            raise InvalidCase(f"a Draw keeps from 1 to 24 bits, not {self.bits}")


def _is_shape(shape: object) -> bool:
    return isinstance(shape, tuple) and all(
        isinstance(size, int | np.integer) and size >= 0 for size in shape
    )


def draw(spec: Draw, shape: Shape, seed: int) -> Array:
    size, sign = uniform(seed, (2, *shape))
    if spec.kind == "mask":
        # Ranking, unlike a threshold, drops a third of the entries however few there are.
        ranks = size.ravel().argsort().reshape(shape)
        return np.asarray(ranks >= max(1, size.size // 3), np.float32)
    if spec.kind == "one_hot":
        return np.asarray(size == size.max(axis=-1, keepdims=True, initial=0), np.float32)
    values = spec.low + size * (spec.high - spec.low)
    if spec.kind == "integer":
        return np.asarray(np.floor(values), np.int64)
    if spec.kind == "signed":
        values = np.where(sign < 0.5, -values, values)
    return keep_bits(values, spec.bits)


def keep_bits(values: Array, bits: int) -> Array:
    """Round to so many leading bits, in float32."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(fraction * 2**bits), exponent - bits), np.float32)
