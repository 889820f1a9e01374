"""Reduce a tensor's errors to what a report can hold, keeping its axes apart."""

import math

import numpy as np

from backproof.tensors.arrays import Array

HEAT_CELLS = 1152
HEAT_SIDE = 48
PROFILE_LENGTH = 96


def heat_map(ratios: Array) -> Array:
    """The worst of each block. It has the tensor's rank, and the longest axes give way first."""
    counts = [len(_starts(size, HEAT_SIDE)) for size in ratios.shape]
    while math.prod(counts) > HEAT_CELLS:
        axis = counts.index(max(counts))
        counts[axis] = len(_starts(ratios.shape[axis], counts[axis] - 1))
    for axis, count in enumerate(counts):
        ratios = _worst_of_blocks(ratios, axis, count)
    return ratios


def profiles(ratios: Array) -> list[Array]:
    """Along each axis, the worst over all the others."""
    axes = set(range(ratios.ndim))
    lines = (ratios.max(tuple(axes - {axis})) for axis in range(ratios.ndim))
    return [_worst_of_blocks(line, 0, PROFILE_LENGTH) for line in lines]


def _starts(size: int, most: int) -> range:
    return range(0, size, math.ceil(size / most))


def _worst_of_blocks(ratios: Array, axis: int, most: int) -> Array:
    size = ratios.shape[axis]
    return ratios if size <= most else np.maximum.reduceat(ratios, _starts(size, most), axis=axis)
