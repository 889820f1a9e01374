"""The values that a function is tried on."""

import numpy as np

from backproof.generate.drawing import uniform
from backproof.generate.patterns import TILE_ENDS
from backproof.tensors.arrays import Array, Shape

MOST_GAIN = 8
SMALL = 2.0**-10
"""Its square is about 1e-6, the size of a usual epsilon."""


def normal(seed: int, shape: Shape) -> Array:
    """Standard normal values of eight significant bits, which every dtype holds exactly."""
    radius, turn = uniform(seed, (2, *shape))
    values = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * turn)
    last_bit = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 8, -24))
    return np.asarray(np.rint(values / last_bit) * last_bit, np.float32)


def edge_gains(shape: Shape, most: int) -> Array:
    """Powers of 2 for the ends of each axis and either side of a tile, and 1 elsewhere.

    Among values of one size, a dropped tail is lost in the rounding of a 16-bit sum.
    """
    gains = np.ones(shape, np.float32)
    for axis, size in enumerate(shape if gains.size else ()):
        ends = sorted({size - 1, *(at for end in TILE_ENDS if end < size for at in (end - 1, end))})
        gain = min(most, 2 ** max(size.bit_length() // 2 - 1, 0))
        along = np.moveaxis(gains, axis, 0)
        along[ends] = np.maximum(along[ends], gain)
    return gains


def small_gains(shape: Shape) -> Array:
    """`SMALL` for the first row along each axis of a matrix, and 1 elsewhere.

    An epsilon shows only beside small values. The other rows keep the tensor's scale, so a kernel
    whose error near zero is absolute, as that of `1 - cos(x)` is, still passes.
    """
    gains = np.ones(shape, np.float32)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in axes if axes[1:] else ():
        np.moveaxis(gains, axis, 0)[0] = SMALL
    return gains


def unit_gains(shape: Shape) -> Array:
    return np.ones(shape, np.float32)
