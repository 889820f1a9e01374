"""Attention and the biaffine scorer."""

import math

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.tensors.arrays import Array, Tensors


class Attention(NumpyLayer):
    """Works on [batch, heads, positions, features of one head]."""

    def split(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], self.options["heads"], -1).swapaxes(1, 2)

    def join(self, x: Array) -> Array:
        return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)

    def scaling(self, features: int) -> float:
        return 1 / math.sqrt(features)

    def visible(self, inputs: Tensors) -> Array:
        """Which keys each query sees."""
        batch, keys, _ = inputs["key"].shape
        at = np.arange(keys)
        seen: Array = at < inputs.get("lengths", np.full(batch, keys))[:, None, None, None]
        return seen & (at <= at[:, None]) if self.options["causal"] else seen

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        m = self.m
        self.q, self.k, self.v = (self.split(inputs[name]) for name in ("query", "key", "value"))
        self.scale = self.scaling(self.q.shape[-1])
        scores = m.round(m.matmul(self.q, self.k.mT) * self.scale)
        scores = np.where(self.visible(inputs), scores, -np.inf)
        exponentials = m.round(np.exp(scores - scores.max(axis=-1, keepdims=True)))
        self.p = m.round(exponentials / m.sum(exponentials, -1)[..., None])
        return {"y": self.join(m.matmul(self.p, self.v))}

    def backward(self, upstream: Tensors) -> Tensors:
        m, dy = self.m, self.split(upstream["y"])
        dp = m.matmul(dy, self.v.mT)
        dscores = m.round(self.p * (dp - m.sum(dp * self.p, -1)[..., None]) * self.scale)
        return {
            "query": self.join(m.matmul(dscores, self.k)),
            "key": self.join(m.matmul(dscores.mT, self.q)),
            "value": self.join(m.matmul(self.p.mT, dy)),
        }


class Biaffine(NumpyLayer):
    """Works on [batch, units, positions, features], where an input has 1 for `units`."""

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.inputs, self.kernel = inputs, weights["kernel"]
        self.x, self.other = (self.extended(name) for name in ("x", "other"))
        self.left = self.m.matmul(self.x, self.kernel)
        return {"y": self.m.matmul(self.left, self.other.mT)}

    def extended(self, name: str) -> Array:
        ones = [(0, 0), (0, 0), (0, int(self.options[f"{name}_bias"]))]
        return np.pad(self.inputs[name], ones, constant_values=1)[:, None]

    def backward(self, upstream: Tensors) -> Tensors:
        m, dy = self.m, upstream["y"]
        dleft = m.matmul(dy, self.other)
        dx, dother = m.sum(m.matmul(dleft, self.kernel.mT), 1), m.sum(m.matmul(dy.mT, self.left), 1)
        return {
            "x": dx[..., : self.inputs["x"].shape[-1]],
            "other": dother[..., : self.inputs["other"].shape[-1]],
            "kernel": m.sum(m.matmul(self.x.mT, dleft)),
        }
