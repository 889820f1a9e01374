"""The data of a large case: quick to draw, exact in 16 bits, and the same on every machine.

Stored goldens hold only the seeds, so nothing here may change what it gives.
"""

import math
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from backproof.model.recipe import Pattern
from backproof.tensors.arrays import Array, Shape

TILE_ENDS = (128, 256, 512, 1024, 2048, 4096, 2**15, 2**16)
LEVELS = 2**16


def random_words(seed: int, count: int, dtype: str) -> Array:
    """NumPy keeps a bit generator's stream stable, but not a distribution's."""
    words = -(-count * np.dtype(dtype).itemsize // 8)
    return np.random.PCG64(seed).random_raw(words).astype("<u8", copy=False).view(dtype)[:count]


def draw_values(pattern: Pattern, shape: Shape, seed: int, usual_high: float = 1.0) -> Array:
    if pattern.kind == "one_hot":
        classes = draw_indices(Pattern(), shape[:-1], seed, 0, shape[-1] - 1)
        return np.asarray(classes[..., None] == np.arange(shape[-1]), np.float32)
    if pattern.constant:
        axes = [axis % len(shape) for axis in pattern.constant]
        distinct = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        part = draw_values(replace(pattern, constant=()), distinct, seed, usual_high)
        return np.broadcast_to(part, shape).copy()
    levels = _levels(pattern, usual_high if pattern.high is None else pattern.high)
    values: Array = levels[random_words(seed, math.prod(shape), "<u2")].reshape(shape)
    for axis in pattern.edges:
        size = shape[axis]
        ends = {at for end in TILE_ENDS if end < size for at in (end - 1, end)}
        # About half the root of the size: each then counts in a sum as much as a quarter of all.
        gain = 2 ** max(size.bit_length() // 2 - 1, 0)
        np.moveaxis(values, axis, 0)[sorted({size - 1, *ends})] *= gain
    return values


@lru_cache(maxsize=16)
def _levels(pattern: Pattern, high: float) -> Array:
    level = np.arange(LEVELS)
    if pattern.kind == "mask":
        return np.asarray(level % 3 > 0, np.float32)
    values = pattern.low + (level + 0.5) / LEVELS * (high - pattern.low)
    # Eight significant bits, none of them below float16's last.
    last_bit = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 8, -24))
    signs = 1 - 2 * (level % 2) if pattern.kind == "signed" else 1
    return np.asarray(signs * np.rint(values / last_bit) * last_bit, np.float32)


def draw_indices(pattern: Pattern, shape: Shape, seed: int, least: int, greatest: int) -> Array:
    """Except in `choices`, the first is the least allowed, and the last the greatest."""
    count = min(greatest - least + 1, pattern.distinct or math.inf)
    if pattern.kind == "choices":
        ranks = random_words(seed, math.prod(shape[:-1]) * int(count), "<u4")
        order = ranks.reshape(*shape[:-1], -1).argsort(kind="stable")
        return np.asarray(greatest - order[..., : shape[-1]], np.int64)
    words = random_words(seed, math.prod(shape), "<u4").astype(np.int64)
    offsets = words * int(count) >> 32
    if pattern.kind == "zipf":
        offsets >>= words % int(count).bit_length()
    offsets[0], offsets[-1] = 0, count - 1
    return np.reshape(greatest + 1 - int(count) + offsets, shape)
