"""Pooling as a weighted sum over each window, whose weights are also its derivative."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import pool
from backproof.tensors.arrays import Array, Shape, Tensors

PADDING, OVERHANG = -1, -2
"""In a window, these stand for positions that are not the input's."""


class Pool(NumpyLayer[pool.Pool]):
    """Works on [batch, channels, window, tap], with the windows and taps in row-major order."""

    def pads(self, size: int, axis: int) -> tuple[int, int]:
        if self.op.padding == "same":
            kernel, stride = self.op.kernel_size[axis], self.op.strides[axis]
            total = max((size - 1) // stride * stride + kernel - size, 0)
            return total // 2, total - total // 2
        return (0, 0) if self.op.padding == "valid" else self.op.padding[axis]

    def starts(self, size: int, axis: int) -> range:
        """Where each window begins on the padded axis."""
        kernel, stride = self.op.kernel_size[axis], self.op.strides[axis]
        before, after = self.pads(size, axis)
        last = before + size + after - kernel
        if self.op.ceil_mode:
            last = min(last + stride, before + size) - 1
        return range(0, last + 1, stride)

    def windows(self, sizes: Shape) -> Array:
        """[*output sizes, tap]: the number of the input position that each tap reads."""
        numbers = np.arange(math.prod(sizes)).reshape(sizes)
        if not self.op.kernel_size:
            return numbers.reshape(*[1] * len(sizes), -1)
        pads = [self.pads(size, axis) for axis, size in enumerate(sizes)]
        padded = np.pad(numbers, pads, constant_values=PADDING)
        padded = np.pad(padded, [(0, k) for k in self.op.kernel_size], constant_values=OVERHANG)
        starts = np.ix_(*(self.starts(size, axis) for axis, size in enumerate(sizes)))
        windows = sliding_window_view(padded, self.op.kernel_size)[starts]
        return windows.reshape(*windows.shape[: len(sizes)], -1)

    def counted(self) -> Array:
        """The taps that an average divides by."""
        return self.taps != OVERHANG if self.op.count_include_pad else self.taps >= 0

    def maxima(self, values: Array) -> Array:
        """The taps that share a maximum's gradient."""
        ranked = self.fp.compared(np.where(self.taps >= 0, values, -np.inf))
        if self.op.ties == "shared":
            return np.asarray(ranked == ranked.max(-1, keepdims=True))
        return np.asarray(np.arange(ranked.shape[-1]) == ranked.argmax(-1, keepdims=True))

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        x = inputs["x"] if self.op.channels_first else np.moveaxis(inputs["x"], -1, 1)
        self.shape, windows = x.shape, self.windows(x.shape[2:])
        self.taps = windows.reshape(-1, windows.shape[-1])
        flat = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        values = np.where(self.taps >= 0, flat[..., self.taps.clip(0)], 0)
        chosen = self.maxima(values) if self.op.mode == "max" else self.counted()
        self.share = (chosen / chosen.sum(-1, keepdims=True)).astype(x.dtype)
        if self.op.mode == "max":
            y = np.where(chosen, values, -np.inf).max(-1)
        else:
            y = self.fp.sum(values * self.share, -1)
        y = y.reshape(*x.shape[:2], *windows.shape[:-1])
        return {"y": y if self.op.channels_first else np.moveaxis(y, 1, -1)}

    def scatter(self, dx: Array, positions: Array, terms: Array) -> None:
        """A position that lies in several windows gets a term from each."""
        np.add.at(dx, (..., positions), terms)  # type: ignore[arg-type]

    def backward(self, upstream: Tensors) -> Tensors:
        dy = upstream["y"] if self.op.channels_first else np.moveaxis(upstream["y"], -1, 1)
        terms = self.fp.round(dy.reshape(*dy.shape[:2], len(self.taps), 1) * self.share)
        dx = np.zeros((*self.shape[:2], math.prod(self.shape[2:])), dy.dtype)
        inside = self.taps >= 0
        self.scatter(dx, self.taps[inside], terms[..., inside])
        dx = dx.reshape(self.shape)
        return {"x": dx if self.op.channels_first else np.moveaxis(dx, 1, -1)}
