"""Let a bug that changes shapes run on to the end, so that its outputs can be compared."""

import numpy as np

from backproof.tensors.arrays import Array, Shape


def fitted(array: Array, shape: Shape) -> Array:
    """Cut each axis to the shape, or extend it with zeros."""
    kept = array[tuple(slice(size) for size in shape)]
    return np.pad(kept, [(0, size - has) for size, has in zip(shape, kept.shape, strict=True)])
