"""Attention and the biaffine scorer."""

import math

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import attention
from backproof.tensors.arrays import Array, Shape, Tensors


class Attention(NumpyLayer[attention.Attention]):
    """Works on [batch, heads, positions, features of one head]."""

    def split(self, x: Array, group: int = 1) -> Array:
        heads = self.op.heads // group
        return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)

    def join(self, x: Array) -> Array:
        return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])

    def share(self, x: Array) -> Array:
        """Each head of a group gets the same keys, and the same values."""
        group = self.op.group
        return self.split(x, group).repeat(group, 1) if group > 1 else self.split(x)

    def share_back(self, dx: Array) -> Array:
        if (group := self.op.group) > 1:
            dx = self.fp.sum(dx.reshape(len(dx), self.op.heads // group, group, *dx.shape[2:]), 2)
        return self.join(dx)

    def scaling(self, features: int) -> float:
        return self.op.scale or 1 / math.sqrt(features)

    def positions(self, queries: int, length: Array) -> Array:
        """Where each query is among the keys."""
        i = np.arange(queries)[:, None]
        return i + length - queries if self.op.alignment == "bottom_right" else i

    def visible(self, inputs: Tensors) -> Array:
        """Which keys each query sees."""
        batch, keys, _ = inputs["key"].shape
        length = inputs.get("lengths", np.full(batch, keys))[:, None, None, None]
        t, j = self.positions(inputs["query"].shape[1], length), np.arange(keys)
        seen: Array = j < length
        if self.op.causal:
            seen = seen & (j <= t)
        if self.op.window:
            before, after = self.op.window
            seen = seen & (t - before <= j) & (j <= t + after)
        if "mask" in inputs:
            seen = seen & (inputs["mask"] == 1)
        if "boundaries" in inputs:
            for b in inputs["boundaries"].T[..., None, None, None]:
                seen = seen & ((t < b) == (j < b))
        return seen

    def cap(self, s: Array) -> Array:
        self.slope: Array | float = 1.0
        if softcap := self.op.softcap:
            tanh = self.fp.tanh(s / softcap)
            s, self.slope = self.fp.round(softcap * tanh), 1 - tanh**2
        return s

    def scores(self, inputs: Tensors) -> Array:
        s = self.cap(self.fp.round(self.fp.matmul(self.q, self.k.mT) * self.scale))
        return self.fp.round(s + inputs["bias"]) if "bias" in inputs else s

    def softmax(self, s: Array) -> Array:
        """A row of minus infinity gives zeros."""
        e = self.fp.round(np.exp(s - s.max(-1, keepdims=True, initial=np.finfo(s.dtype).min)))
        total = self.fp.sum(e, -1)[..., None]
        return self.fp.round(e / np.where(total == 0, 1, total))

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.inputs, self.q = inputs, self.split(inputs["query"])
        self.k, self.v = self.share(inputs["key"]), self.share(inputs["value"])
        self.scale = self.scaling(self.q.shape[-1])
        s = np.where(self.visible(inputs), self.scores(inputs), -np.inf)
        if "bias" in inputs:  # It may hide every key that a query sees, which gives 0 / 0.
            self.fp.unspecified(np.asarray(np.isfinite(s).any(-1) | ~self.visible(inputs).any(-1)))
        if "sinks" in inputs:
            sinks = np.broadcast_to(inputs["sinks"][:, None, None], (*s.shape[:-1], 1))
            self.p, self.p_sink = np.split(self.softmax(np.append(s, sinks, -1)), [-1], -1)
        else:
            self.p = self.softmax(s)
        self.y = self.fp.matmul(self.p, self.v)
        return {"y": self.join(self.y)}

    def backward(self, upstream: Tensors) -> Tensors:
        fp, dy = self.fp, self.split(upstream["y"])
        dp = fp.matmul(dy, self.v.mT)
        mean = fp.either_sum(dp * self.p, dy * self.y)[..., None]
        ds = self.p * (dp - mean)
        dproduct = fp.round(ds * (self.slope * self.scale))
        gradients = {
            "query": self.join(fp.matmul(dproduct, self.k)),
            "key": self.share_back(fp.matmul(dproduct.mT, self.q)),
            "value": self.share_back(fp.matmul(self.p.mT, dy)),
        }
        if "bias" in self.inputs:
            gradients["bias"] = self.sum_to(fp.round(ds), self.inputs["bias"].shape)
        if "sinks" in self.inputs:  # A sink is a key whose value, and so whose dp, is 0.
            dsinks = fp.round(-self.p_sink * mean)
            gradients["sinks"] = self.sum_to(dsinks, (1, self.op.heads, 1, 1)).ravel()
        return gradients

    def sum_to(self, x: Array, shape: Shape) -> Array:
        """The gradient of a tensor of this shape, which was broadcast to that of `x`."""
        axes = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
        terms = np.moveaxis(x, axes, range(len(axes)))
        count = math.prod(terms.shape[: len(axes)])
        return self.fp.sum(terms.reshape(count, *shape))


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
