"""Attention and the biaffine scorer."""

import math

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import attention
from backproof.tensors.arrays import Array, Tensors


class Attention(NumpyLayer[attention.Attention]):
    """Works on [batch, heads, positions, features of one head]."""

    def split(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], self.op.heads, x.shape[2] // self.op.heads).swapaxes(1, 2)

    def join(self, x: Array) -> Array:
        return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])

    def scaling(self, features: int) -> float:
        return 1 / math.sqrt(features)

    def visible(self, inputs: Tensors) -> Array:
        """Which keys each query sees."""
        batch, keys, _ = inputs["key"].shape
        at = np.arange(keys)
        seen: Array = at < inputs.get("lengths", np.full(batch, keys))[:, None, None, None]
        return seen & (at <= at[:, None]) if self.op.causal else seen

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp = self.fp
        self.q, self.k, self.v = (self.split(inputs[name]) for name in ("query", "key", "value"))
        self.scale = self.scaling(self.q.shape[-1])
        scores = fp.round(fp.matmul(self.q, self.k.mT) * self.scale)
        scores = np.where(self.visible(inputs), scores, -np.inf)
        exponentials = fp.round(np.exp(scores - scores.max(axis=-1, keepdims=True)))
        self.p = fp.round(exponentials / fp.sum(exponentials, -1)[..., None])
        self.y = fp.matmul(self.p, self.v)
        return {"y": self.join(self.y)}

    def backward(self, upstream: Tensors) -> Tensors:
        fp, dy = self.fp, self.split(upstream["y"])
        dp = fp.matmul(dy, self.v.mT)
        mean = fp.either_sum(dp * self.p, dy * self.y)[..., None]
        dscores = fp.round(self.p * (dp - mean) * self.scale)
        return {
            "query": self.join(fp.matmul(dscores, self.k)),
            "key": self.join(fp.matmul(dscores.mT, self.q)),
            "value": self.join(fp.matmul(self.p.mT, dy)),
        }


class Biaffine(NumpyLayer[attention.Biaffine]):
    """Works on [batch, units, positions, features], where an input has 1 for `units`."""

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.inputs, self.kernel = inputs, weights["kernel"]
        self.x = self.extended(inputs["x"], self.op.x_bias)
        self.other = self.extended(inputs["other"], self.op.other_bias)
        self.left = self.fp.matmul(self.x, self.kernel)
        return {"y": self.fp.matmul(self.left, self.other.mT)}

    def extended(self, x: Array, bias: bool) -> Array:
        return np.pad(x, [(0, 0), (0, 0), (0, int(bias))], constant_values=1)[:, None]

    def backward(self, upstream: Tensors) -> Tensors:
        fp, dy = self.fp, upstream["y"]
        dleft = fp.matmul(dy, self.other)
        dx = fp.sum(fp.matmul(dleft, self.kernel.mT), 1)
        dother = fp.sum(fp.matmul(dy.mT, self.left), 1)
        return {
            "x": dx[..., : self.inputs["x"].shape[-1]],
            "other": dother[..., : self.inputs["other"].shape[-1]],
            "kernel": fp.sum(fp.matmul(self.x.mT, dleft)),
        }
