"""Resizing, as a product with one matrix for each axis.

Keras's `resize` works in float32 on TensorFlow, and has only half-pixel coordinates.
"""

from fractions import Fraction

import numpy as np

from backproof.ops.resize import Resize
from backproof.tensors.arrays import Array
from backproof_gen.keras_backend.framework import Named, ops

HALF = Fraction(1, 2)


def resize(op: Resize, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    for axis, m in enumerate(op.size, 2 if op.channels_first else 1):
        n = x.shape[axis]
        if op.mode == "nearest" and op.coordinates != "align_corners" and m % n == 0:
            x = ops.repeat(x, m // n, axis)  # As Keras's UpSampling layers do.
        else:
            matrix = ops.convert_to_tensor(_matrix(op, n, m), dtype)
            x = ops.moveaxis(ops.matmul(ops.moveaxis(x, axis, -1), matrix), -1, axis)
    return {"y": x}


def _matrix(op: Resize, n: int, m: int) -> Array:
    """[input, output]: a box or a triangle around each input, at its distance from each output."""
    first, pitch = {
        "half_pixel": (Fraction(n, 2 * m) - HALF, Fraction(n, m)),
        "align_corners": (Fraction(0), Fraction(n - 1, m - 1 or 1)),
        "asymmetric": (Fraction(0), Fraction(n, m)),
    }[op.coordinates]
    places = [min(max(float(first + i * pitch), 0.0), n - 1.0) for i in range(m)]
    distance = np.array(places) - np.arange(n)[:, None]
    if op.mode == "linear":
        return np.asarray(np.maximum(1 - abs(distance), 0))
    start = 0 if op.coordinates == "asymmetric" else -0.5
    return np.asarray((start <= distance) & (distance < start + 1), np.float64)
