"""Pooling, from `keras.ops.max_pool` and `average_pool`, with channels last."""

import math
from itertools import product

from backproof.ops.convolution import Pads
from backproof.ops.pool import Pool
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.framework import Named, Tensor, ops


def pool(op: Pool, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = ops.moveaxis(inputs["x"], 1, -1) if op.channels_first else inputs["x"]
    y = _windows(op, x) if op.kernel_size else _whole(op, x)
    return {"y": ops.moveaxis(y, -1, 1) if op.channels_first else y}


def _whole(op: Pool, x: Tensor) -> Tensor:
    sizes = tuple(x.shape[1:-1])
    if op.mode == "max" and op.ties == "first":
        return _pooled(op.mode, x, sizes, sizes)
    reduce = ops.max if op.mode == "max" else ops.mean
    return reduce(x, tuple(range(1, x.ndim - 1)), keepdims=True)


def _windows(op: Pool, x: Tensor) -> Tensor:
    window, sizes = (op.kernel_size, op.strides), tuple(x.shape[1:-1])
    keras_has_it = not (op.ceil_mode or op.count_include_pad or op.ties == "shared")
    if isinstance(op.padding, str) and keras_has_it:
        return _pooled(op.mode, x, *window, op.padding)
    pads, overhangs = op.pads(sizes), tuple((0, more) for more in op.overhangs(sizes))
    if op.mode == "max":
        padded = _pad(_pad(x, pads, -math.inf), overhangs, -math.inf)
        if op.ties == "first":
            return _pooled(op.mode, padded, *window)
        axes = zip(op.kernel_size, op.strides, op.output_sizes(sizes), strict=True)
        slices = ([slice(tap, tap + n * s - s + 1, s) for tap in range(k)] for k, s, n in axes)
        return ops.max(ops.stack([padded[:, *tap] for tap in product(*slices)]), 0)
    counted = _pad(ops.ones((1, *sizes, 1), x.dtype), pads, float(op.count_include_pad))
    mean, share = (_pooled(op.mode, _pad(t, overhangs), *window) for t in (_pad(x, pads), counted))
    return mean / share


def _pooled(mode: str, x: Tensor, kernel: Shape, strides: Shape, padding: str = "valid") -> Tensor:
    if len(kernel) < 3:
        function = ops.max_pool if mode == "max" else ops.average_pool
        return function(x, kernel, strides, padding, "channels_last")
    # TensorFlow pools three axes only in float32. Each plane first, and then the depth, keeps
    # the row-major order of ties.
    batch, depth, *plane = x.shape
    x = _pooled(mode, ops.reshape(x, (batch * depth, *plane)), kernel[1:], strides[1:], padding)
    plane = x.shape[1:]
    x = ops.reshape(x, (batch, depth, math.prod(plane)))
    x = _pooled(mode, x, kernel[:1], strides[:1], padding)
    return ops.reshape(x, (batch, x.shape[1], *plane))


def _pad(x: Tensor, pads: Pads, value: float = 0.0) -> Tensor:
    return ops.pad(x, [(0, 0), *pads, (0, 0)], constant_values=value)
