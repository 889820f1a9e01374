"""Resizing, one axis at a time: each output is a weighted sum of one or two inputs."""

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import resize
from backproof.tensors.arrays import Array, SparseRows, Tensors


class Resize(NumpyLayer[resize.Resize]):
    def positions(self, n: int, m: int) -> Array:
        """Where each of the `m` outputs lies among the `n` inputs."""
        i = np.arange(m)
        if self.op.coordinates == "half_pixel":
            return (i + 0.5) * n / m - 0.5
        if self.op.coordinates == "align_corners":
            return i * (n - 1) / max(m - 1, 1)
        return i * n / m

    def taps(self, n: int, m: int) -> tuple[Array, Array]:
        """The inputs that each output reads, and their weights. Both are [tap, output]."""
        p = self.positions(n, m)
        if self.op.mode == "nearest":
            edge = p if self.op.coordinates == "asymmetric" else p + 0.5
            nearest = np.floor(edge)
            # Kernels multiply by a rounded scale, which can carry a position over a pixel's edge.
            self.fp.unspecified(np.floor(np.float32(edge * m / n) * np.float32(n / m)) == nearest)
            return nearest[None].astype(int), np.ones((1, m))
        # Kernels hold a position in float32 at least, so the fraction of a far one has few bits.
        p = self.fp.load(p)
        below, f = np.floor(p).astype(int), p - np.floor(p)
        return np.clip([below, below + 1], 0, n - 1), self.fp.round(np.stack([1 - f, f]))

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        y, self.passes = inputs["x"], []
        for axis, m in enumerate(self.op.size, 2 if self.op.channels_first else 1):
            x = np.moveaxis(y, axis, 0)
            sources, shares = self.taps(len(x), m)
            shares = self.fp.load(shares).reshape(*shares.shape, *[1] * (x.ndim - 1))
            y = np.moveaxis(self.fp.sum(shares * x[sources]), 0, axis)
            self.passes.append((axis, x.shape, sources, shares))
        return {"y": y}

    def scatter(self, terms: SparseRows) -> Array:
        """An input that several outputs read gets a term from each."""
        return self.fp.add_rows(terms)

    def backward(self, upstream: Tensors) -> Tensors:
        dx = upstream["y"]
        for axis, shape, sources, shares in reversed(self.passes):
            terms = np.concatenate(self.fp.round(shares * np.moveaxis(dx, axis, 0)))
            dx = np.moveaxis(self.scatter(SparseRows(sources.ravel(), terms, shape)), 0, axis)
        return {"x": dx}
