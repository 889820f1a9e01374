"""The ways in which an array can lie in memory, other than row-major."""

from typing import Literal, TypeAlias

import numpy as np

from backproof.tensors.arrays import Array

Layout: TypeAlias = Literal["transposed", "offset", "swapped", "broadcast"]


def laid_out(array: Array, layout: Layout | None) -> Array:
    """A copy of the values. Any memory around them holds others, so that reading it shows."""
    if layout == "offset" and array.ndim:
        wide = np.concatenate([array[..., ::-1] + 1, array, array - 1], axis=-1)
        return wide.astype(array.dtype, order="C")[..., array.shape[-1] : 2 * array.shape[-1]]
    if layout == "swapped" and array.ndim > 1:
        return array.swapaxes(0, 1).copy().swapaxes(0, 1)
    if layout == "broadcast":
        return _broadcast(array)
    return array.copy("F" if layout == "transposed" else "C")


def repeated_axes(array: Array) -> list[int]:
    """The axes along which all entries are equal, if there are several."""
    long = (axis for axis, size in enumerate(array.shape) if size > 1)
    return [axis for axis in long if (array == array.take([0], axis)).all()]


def _broadcast(array: Array) -> Array:
    """The buffer is as long as a dense one, so a kernel that ignores strides stays inside it."""
    repeated = repeated_axes(array)
    distinct = array[tuple(slice(1 if axis in repeated else None) for axis in range(array.ndim))]
    buffer = (array.ravel() + 1).astype(array.dtype)
    buffer[: distinct.size] = distinct.ravel()
    held = buffer[: distinct.size].reshape(distinct.shape)
    # `broadcast_to` would make it read-only, which DLPack and `torch.from_numpy` cannot express.
    strides = [0 if axis in repeated else stride for axis, stride in enumerate(held.strides)]
    return np.ndarray(array.shape, array.dtype, buffer.view(np.uint8), strides=strides)
