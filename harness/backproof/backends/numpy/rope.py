"""Rotary position embeddings."""

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import rope
from backproof.tensors.arrays import Array, Tensors


class Rope(NumpyLayer[rope.Rope]):
    """Works on [batch, time, heads, features of one head]."""

    def positions(self, inputs: Tensors) -> Array:
        return self.op.offset + inputs.get("positions", np.arange(inputs["x"].shape[1]))

    def frequencies(self, r: int) -> Array:
        return np.asarray(self.op.base ** (-2 * np.arange(r // 2) / r))

    def angles(self, positions: Array, frequencies: Array) -> Array:
        return positions[..., None, None] * frequencies

    def pairs(self, r: int) -> tuple[Array, Array]:
        """Where the first and the second member of each pair are."""
        i = np.arange(r // 2)
        return (2 * i, 2 * i + 1) if self.op.interleaved else (i, i + r // 2)

    def rotate(self, x: Array, cos: Array, sin: Array) -> Array:
        fp, (first, second) = self.fp, self.pairs(self.r)
        y = x.reshape(*x.shape[:2], self.op.heads, x.shape[2] // self.op.heads).copy()
        a, b = y[..., first], y[..., second]
        y[..., first] = fp.round(fp.round(a * cos) - fp.round(b * sin))
        y[..., second] = fp.round(fp.round(a * sin) + fp.round(b * cos))
        return y.reshape(x.shape)

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp, self.r = self.fp, self.op.rotated(inputs["x"].shape[2])
        angles = fp.angle(self.angles(self.positions(inputs), self.frequencies(self.r)))
        self.cos, self.sin = fp.load(fp.cos(angles)), fp.load(fp.sin(angles))
        return {"y": self.rotate(inputs["x"], self.cos, self.sin)}

    def backward(self, upstream: Tensors) -> Tensors:
        """A rotation's transpose is the rotation by the opposite angle."""
        return {"x": self.rotate(upstream["y"], self.cos, -self.sin)}
