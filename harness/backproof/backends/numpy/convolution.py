"""Convolutions as a sum, over the kernel's taps, of matrix products."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from backproof.backends.numpy.dense import Affine, rows
from backproof.ops import convolution
from backproof.tensors.arrays import Array, Shape, Tensors

Index: TypeAlias = tuple[Any, ...]
W = TypeVar("W", bound=convolution.Window)


class Sliding(Affine[W]):
    """The three products of a convolution without padding, from the input `x` to the output `y`.

        y[i] = sum over the taps k of x[i * stride + k * dilation] @ kernel[k]

    The kernel is [*taps, input channels / groups, output channels]. A transposed convolution has
    the same products, with its input as `y` and its output as `x`.
    """

    def extents(self) -> list[int]:
        pairs = zip(self.op.kernel_size, self.op.dilation, strict=True)
        return [dilation * (size - 1) + 1 for size, dilation in pairs]

    def same_pads(self, sizes: Shape) -> list[tuple[int, int]]:
        parts = zip(sizes, self.op.strides, self.extents(), strict=True)
        totals = [max((n - 1) // stride * stride + extent - n, 0) for n, stride, extent in parts]
        return [(total // 2, total - total // 2) for total in totals]

    def windows(self, kernel: Array, y_sizes: Shape) -> Iterator[tuple[Index, Index, Index]]:
        """For each tap and group: the window of `x`, the kernel's matrix and the part of `y`."""
        x_channels, y_channels = kernel.shape[-2], kernel.shape[-1] // self.op.groups
        for tap in np.ndindex(kernel.shape[:-2]):
            parts = zip(tap, self.op.dilation, self.op.strides, y_sizes, strict=True)
            window = [slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in parts]
            for group in range(self.op.groups):
                x_group = slice(group * x_channels, (group + 1) * x_channels)
                y_group = slice(group * y_channels, (group + 1) * y_channels)
                yield (slice(None), *window, x_group), (*tap, slice(None), y_group), (..., y_group)

    def convolve(self, x: Array, kernel: Array, y_sizes: Shape) -> Array:
        y = np.zeros((len(x), *y_sizes, kernel.shape[-1]), x.dtype)
        for window, tap, group in self.windows(kernel, y_sizes):
            y[group] += self.fp.matmul(x[window], kernel[tap])
        return self.fp.round(y)

    def input_gradient(self, dy: Array, kernel: Array, x_sizes: Shape) -> Array:
        dx = np.zeros((len(dy), *x_sizes, kernel.shape[-2] * self.op.groups), dy.dtype)
        for window, tap, group in self.windows(kernel, dy.shape[1:-1]):
            dx[window] += self.fp.matmul(dy[group], kernel[tap].T)
        return self.fp.round(dx)

    def kernel_gradient(self, x: Array, dy: Array, kernel: Array) -> Array:
        dkernel = np.zeros(kernel.shape, kernel.dtype)
        for window, tap, group in self.windows(kernel, dy.shape[1:-1]):
            dkernel[tap] = self.fp.matmul(rows(x[window]).T, rows(dy[group]))
        return dkernel


class Conv(Sliding[convolution.Conv]):
    def pads(self, sizes: Shape) -> Sequence[tuple[int, int]]:
        if self.op.padding == "same":
            return self.same_pads(sizes)
        return [(0, 0)] * len(sizes) if self.op.padding == "valid" else self.op.padding

    def sources(self, size: int, before: int, after: int) -> Array:
        """The input position that each padded position copies; `size` stands for a zero."""
        at = np.arange(-before, size + after)
        copies: Tensors = {
            "zeros": np.where((at < 0) | (at >= size), size, at),
            "reflect": size - 1 - abs(size - 1 - abs(at)),
            "replicate": np.clip(at, 0, size - 1),
            "circular": at % size,
        }
        return copies[self.op.padding_mode]

    def product(self, x: Array, weights: Tensors) -> Array:
        sizes = x.shape[1:-1]
        sources = [self.sources(n, *pad) for n, pad in zip(sizes, self.pads(sizes), strict=True)]
        self.copies: Index = (slice(None), *np.ix_(*sources))
        # One zero at the end of each spatial axis is what zero padding copies.
        self.source = np.pad(x, [(0, 0), *[(0, 1)] * len(sizes), (0, 0)])
        self.padded, self.kernel = self.source[self.copies], weights["kernel"]
        parts = zip(self.padded.shape[1:-1], self.extents(), self.op.strides, strict=True)
        out = tuple((n - extent) // stride + 1 for n, extent, stride in parts)
        return self.convolve(self.padded, self.kernel, out)

    def product_back(self, dz: Array) -> Tensors:
        dsource = np.zeros_like(self.source)
        dpadded = self.input_gradient(dz, self.kernel, self.padded.shape[1:-1])
        np.add.at(dsource, self.copies, dpadded)
        dx = dsource[(slice(None), *[slice(-1)] * (dz.ndim - 2))]
        return {"x": dx, "kernel": self.kernel_gradient(self.padded, dz, self.kernel)}


class ConvTranspose(Sliding[convolution.ConvTranspose]):
    def crop(self, sizes: Shape, full: Shape) -> list[slice]:
        """The part of the full result that is the output. It may reach past the end."""
        padding, strides = self.op.padding, self.op.strides
        if padding == "same":
            pairs = zip(self.extents(), strides, strict=True)
            starts = [max(extent - s, 0) // 2 for extent, s in pairs]
            return [slice(at, at + n * s) for at, n, s in zip(starts, sizes, strides, strict=True)]
        crops = self.same_pads(sizes) if padding == "same_as_conv" else padding
        crops = [(0, 0)] * len(sizes) if crops == "valid" else crops
        out = self.op.output_size or [n - sum(c) for n, c in zip(full, crops, strict=True)]
        return [slice(before, before + n) for (before, _), n in zip(crops, out, strict=True)]

    def product(self, x: Array, weights: Tensors) -> Array:
        self.x, self.kernel = x, weights["kernel"]
        parts = zip(x.shape[1:-1], self.op.strides, self.extents(), strict=True)
        full = tuple((n - 1) * stride + extent for n, stride, extent in parts)
        crop = self.crop(x.shape[1:-1], full)
        sizes = tuple(max(n, kept.stop) for n, kept in zip(full, crop, strict=True))
        self.full, self.kept = self.input_gradient(x, self.kernel, sizes), (slice(None), *crop)
        return self.full[self.kept]

    def product_back(self, dz: Array) -> Tensors:
        dfull = np.zeros_like(self.full)
        dfull[self.kept] = dz
        return {
            "x": self.convolve(dfull, self.kernel, self.x.shape[1:-1]),
            "kernel": self.kernel_gradient(dfull, self.x, self.kernel),
        }


class RowConv(Affine[convolution.RowConv]):
    def product(self, x: Array, weights: Tensors) -> Array:
        self.kernel, time = weights["kernel"], x.shape[1]
        self.padded = np.pad(x, [(0, 0), (0, len(self.kernel)), (0, 0)])
        terms = [self.padded[:, k : k + time] * row for k, row in enumerate(self.kernel)]
        return self.fp.sum(np.stack(terms))

    def product_back(self, dz: Array) -> Tensors:
        dpadded, dkernel, time = np.zeros_like(self.padded), np.zeros_like(self.kernel), dz.shape[1]
        for k, row in enumerate(self.kernel):
            dpadded[:, k : k + time] += dz * row
            dkernel[k] = self.fp.sum(rows(dz * self.padded[:, k : k + time]))
        return {"x": dpadded[:, :time], "kernel": dkernel}
