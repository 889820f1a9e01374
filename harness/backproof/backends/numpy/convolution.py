"""Convolutions as a sum, over the kernel's taps, of matrix products."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from backproof.backends.numpy.dense import Affine, rows
from backproof.tensors.arrays import Array, Shape, Tensors

Index: TypeAlias = tuple[Any, ...]


class Sliding(Affine):
    """Relates a wide array to a narrow one: `narrow[i]` meets `wide[i * stride + k * dilation]`.

    The kernel is [*taps, wide channels / groups, narrow channels]. A convolution reads the wide
    array and writes the narrow one; its transpose does the opposite.
    """

    def extents(self) -> list[int]:
        pairs = zip(self.options["kernel_size"], self.options["dilation"], strict=True)
        return [dilation * (size - 1) + 1 for size, dilation in pairs]

    def same_pads(self, sizes: Shape) -> list[tuple[int, int]]:
        parts = zip(sizes, self.options["strides"], self.extents(), strict=True)
        totals = [max((n - 1) // stride * stride + extent - n, 0) for n, stride, extent in parts]
        return [(total // 2, total - total // 2) for total in totals]

    def meetings(self, kernel: Array, narrow: Shape) -> Iterator[tuple[Index, Index, Index]]:
        """For each tap and group: which parts of the wide array, kernel and narrow array meet."""
        groups, wide_channels = self.options["groups"], kernel.shape[-2]
        narrow_channels = kernel.shape[-1] // groups
        for tap in np.ndindex(kernel.shape[:-2]):
            parts = zip(tap, self.options["dilation"], self.options["strides"], narrow, strict=True)
            window = [slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in parts]
            for group in range(groups):
                w = slice(group * wide_channels, (group + 1) * wide_channels)
                n = slice(group * narrow_channels, (group + 1) * narrow_channels)
                yield (slice(None), *window, w), (*tap, slice(None), n), (..., n)

    def gather(self, wide: Array, kernel: Array, sizes: Shape) -> Array:
        narrow = np.zeros((len(wide), *sizes, kernel.shape[-1]), wide.dtype)
        for w, k, n in self.meetings(kernel, sizes):
            narrow[n] += self.m.matmul(wide[w], kernel[k])
        return self.m.round(narrow)

    def spread(self, narrow: Array, kernel: Array, sizes: Shape) -> Array:
        channels = kernel.shape[-2] * self.options["groups"]
        wide = np.zeros((len(narrow), *sizes, channels), narrow.dtype)
        for w, k, n in self.meetings(kernel, narrow.shape[1:-1]):
            wide[w] += self.m.matmul(narrow[n], kernel[k].T)
        return self.m.round(wide)

    def correlate(self, wide: Array, narrow: Array, kernel: Array) -> Array:
        dkernel = np.zeros(kernel.shape, kernel.dtype)
        for w, k, n in self.meetings(kernel, narrow.shape[1:-1]):
            dkernel[k] = self.m.matmul(rows(wide[w]).T, rows(narrow[n]))
        return dkernel


class Conv(Sliding):
    def pads(self, sizes: Shape) -> Sequence[tuple[int, int]]:
        padding = self.options["padding"]
        if padding == "same":
            return self.same_pads(sizes)
        return [(0, 0)] * len(sizes) if padding == "valid" else list(padding)

    def sources(self, size: int, before: int, after: int) -> Array:
        """The input position that each padded position copies; `size` stands for a zero."""
        at = np.arange(-before, size + after)
        copies: Tensors = {
            "zeros": np.where((at < 0) | (at >= size), size, at),
            "reflect": size - 1 - abs(size - 1 - abs(at)),
            "replicate": np.clip(at, 0, size - 1),
            "circular": at % size,
        }
        return copies[self.options["padding_mode"]]

    def product(self, x: Array, weights: Tensors) -> Array:
        sizes = x.shape[1:-1]
        sources = [self.sources(n, *pad) for n, pad in zip(sizes, self.pads(sizes), strict=True)]
        self.copies: Index = (slice(None), *np.ix_(*sources))
        self.bordered = np.pad(x, [(0, 0), *[(0, 1)] * len(sizes), (0, 0)])
        self.padded, self.kernel = self.bordered[self.copies], weights["kernel"]
        parts = zip(self.padded.shape[1:-1], self.extents(), self.options["strides"], strict=True)
        out = tuple((n - extent) // stride + 1 for n, extent, stride in parts)
        return self.gather(self.padded, self.kernel, out)

    def product_back(self, dz: Array) -> Tensors:
        dbordered = np.zeros_like(self.bordered)
        np.add.at(dbordered, self.copies, self.spread(dz, self.kernel, self.padded.shape[1:-1]))
        dx = dbordered[(slice(None), *[slice(-1)] * (dz.ndim - 2))]
        return {"x": dx, "kernel": self.correlate(self.padded, dz, self.kernel)}


class ConvTranspose(Sliding):
    def windows(self, sizes: Shape, full: Shape) -> list[slice]:
        """The part of the full result that is the output. It may reach past the end."""
        padding, strides = self.options["padding"], self.options["strides"]
        if padding == "same":
            starts = [
                max(extent - s, 0) // 2 for extent, s in zip(self.extents(), strides, strict=True)
            ]
            return [slice(at, at + n * s) for at, n, s in zip(starts, sizes, strides, strict=True)]
        crops = [(0, 0)] * len(sizes) if padding == "valid" else padding
        if padding == "same_as_conv":
            crops = self.same_pads(sizes)
        out = self.options["output_size"] or [n - sum(c) for n, c in zip(full, crops, strict=True)]
        return [slice(before, before + n) for (before, _), n in zip(crops, out, strict=True)]

    def product(self, x: Array, weights: Tensors) -> Array:
        self.x, self.kernel = x, weights["kernel"]
        parts = zip(x.shape[1:-1], self.options["strides"], self.extents(), strict=True)
        full = tuple((n - 1) * stride + extent for n, stride, extent in parts)
        windows = self.windows(x.shape[1:-1], full)
        sizes = tuple(max(n, window.stop) for n, window in zip(full, windows, strict=True))
        self.full, self.kept = self.spread(x, self.kernel, sizes), (slice(None), *windows)
        return self.full[self.kept]

    def product_back(self, dz: Array) -> Tensors:
        dfull = np.zeros_like(self.full)
        dfull[self.kept] = dz
        return {
            "x": self.gather(dfull, self.kernel, self.x.shape[1:-1]),
            "kernel": self.correlate(dfull, self.x, self.kernel),
        }


class RowConv(Affine):
    def product(self, x: Array, weights: Tensors) -> Array:
        self.kernel, time = weights["kernel"], x.shape[1]
        self.padded = np.pad(x, [(0, 0), (0, len(self.kernel)), (0, 0)])
        terms = [self.padded[:, k : k + time] * row for k, row in enumerate(self.kernel)]
        return self.m.sum(np.stack(terms))

    def product_back(self, dz: Array) -> Tensors:
        dpadded, dkernel, time = np.zeros_like(self.padded), np.zeros_like(self.kernel), dz.shape[1]
        for k, row in enumerate(self.kernel):
            dpadded[:, k : k + time] += dz * row
            dkernel[k] = self.m.sum(rows(dz * self.padded[:, k : k + time]))
        return {"x": dpadded[:, :time], "kernel": dkernel}
