"""The selective scan and gated linear attention, which are one recurrence on different operands."""

import math
from typing import NamedTuple

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import scan
from backproof.ops.declaration import O
from backproof.tensors.arrays import Array, Tensors


class Operands(NamedTuple):
    """Or their gradients. `h0` is [batch, heads, i, j], and the others [time, batch, heads, _]."""

    q: Array
    k: Array
    v: Array
    g: Array
    h0: Array


class Recurrence:
    """h[i, j] = exp(g[i]) * h[i, j] + k[i] * v[j], and y[j] = sum over i of q[i] * h[i, j].

    The state and its gradient are sums, so they stay in float32. Products read rounded copies.
    """

    def __init__(self, fp: Arithmetic, given: Operands, rounded_terms: bool) -> None:
        self.fp, self.given, self.rounded_terms = fp, given, rounded_terms

    def forward(self) -> tuple[Array, Array]:
        """Return the outputs and the final state."""
        fp, (q, k, v, g, h) = self.fp, self.given
        self.decay = fp.wide(np.exp(fp.telescoped(g, g)))[..., None]
        states = [h]
        for t in range(len(q)):
            h = self.step(t, h, k[t, ..., None] * v[t, ..., None, :])
            states.append(h)
        self.h = fp.round(np.stack(states))
        return fp.matmul(q[..., None, :], self.h[1:])[..., 0, :], h

    def step(self, t: int, h: Array, new: Array) -> Array:
        return self.fp.wide(self.decay[t] * h + new)

    def backward(self, dy: Array, dfinal: Array) -> Operands:
        fp, (q, k, v, _, _) = self.fp, self.given
        dh, carry = np.empty_like(self.h[1:]), dfinal
        for t in reversed(range(len(q))):
            dh[t] = carry + q[t, ..., None] * dy[t, ..., None, :]
            carry = self.step_back(t, dh[t])
        dh = fp.round(dh)
        dq = fp.matmul(self.h[1:], dy[..., None])[..., 0]
        dk = fp.matmul(dh, v[..., None])[..., 0]
        dv = fp.matmul(k[..., None, :], dh)[..., 0, :]
        dg = fp.sum(dh * self.decay * self.h[:-1], -1)
        # Chunked kernels have dg[t] = dg[t + 1] + q[t] * dq[t] - k[t] * dk[t] instead.
        dg = fp.telescoped(dg, q * dq, k * dk, rounded=self.rounded_terms)
        return Operands(dq, dk, dv, dg, carry)

    def step_back(self, t: int, dh: Array) -> Array:
        return self.fp.wide(self.decay[t] * dh)


def split(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(0, 1)


def join(x: Array) -> Array:
    return x.swapaxes(0, 1).reshape(x.shape[1], x.shape[0], x.shape[2] * x.shape[3])


class ScanLayer(NumpyLayer[O]):
    recurrence = Recurrence


class GatedLinearAttention(ScanLayer[scan.GatedLinearAttention]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        ports = ("query", "key", "value", "log_gate")
        q, k, v, g = (split(inputs[name], self.op.heads) for name in ports)
        self.scale = 1 / math.sqrt(q.shape[-1]) if self.op.scale is None else self.op.scale
        h0 = inputs.get("h0", np.zeros((*k.shape[1:], v.shape[-1]), k.dtype))
        given = Operands(self.fp.round(q * self.scale), k, v, g, h0)
        self.scan = self.recurrence(self.fp, given, rounded_terms=True)
        y, h_n = self.scan.forward()
        return {"y": join(y), "h_n": h_n}

    def backward(self, upstream: Tensors) -> Tensors:
        given = self.scan.given
        dy = split(upstream["y"], self.op.heads) if "y" in upstream else np.zeros_like(given.v)
        d = self.scan.backward(dy, upstream.get("h_n", np.zeros_like(given.h0)))
        return {
            "query": join(d.q) * self.scale,
            "key": join(d.k),
            "value": join(d.v),
            "log_gate": join(self.fp.sum(d.g, -1)[..., None] if self.op.scalar_gate else d.g),
            "h0": d.h0,
        }


class SelectiveScan(ScanLayer[scan.SelectiveScan]):
    """q = c, k = b, v = dt * x and g = dt * a. Without `heads`, each channel is a head."""

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp, op = self.fp, self.op
        self.heads = heads = inputs["delta"].shape[2]
        self.x, self.z = split(inputs["x"], heads), inputs.get("z")
        b, c = (np.repeat(split(inputs[k], op.groups), heads // op.groups, 2) for k in "bc")
        self.a = -fp.exp(weights["a_log"]).reshape(heads, -1)
        self.d = weights.get("d", np.zeros(heads, b.dtype))[:, None]
        self.dt = self.u = split(fp.round(inputs["delta"] + weights.get("delta_bias", 0)), heads)
        if op.softplus:
            self.dt = fp.round(np.maximum(self.u, 0) + fp.log(1 + np.exp(-abs(self.u))))
        h0 = inputs.get("h0", np.zeros((*inputs["x"].shape[::2], b.shape[-1]), b.dtype))
        given = Operands(c, b, fp.round(self.dt * self.x), self.dt * self.a, self.by_head(h0))
        self.scan = self.recurrence(fp, given, rounded_terms=False)
        y, h_n = self.scan.forward()
        y = self.ungated = join(fp.round(y + self.d * self.x))
        if self.z is not None:
            self.s = fp.sigmoid(self.z)
            y = y * self.z * self.s
        return {"y": y, "h_n": self.by_channel(h_n)}

    def backward(self, upstream: Tensors) -> Tensors:
        fp, gradients = self.fp, {}
        dy = upstream.get("y", np.zeros_like(self.ungated))
        if self.z is not None:
            gradients["z"] = dy * self.ungated * self.s * (1 + self.z * (1 - self.s))
            dy = fp.round(dy * self.z * self.s)
        dy, h0 = split(dy, self.heads), self.scan.given.h0
        dfinal = self.by_head(upstream["h_n"]) if "h_n" in upstream else np.zeros_like(h0)
        d = self.scan.backward(dy, dfinal)
        ddelta = fp.round(fp.sum(d.v * self.x, -1) + fp.sum(d.g * self.a, -1))[..., None]
        if self.op.softplus:
            ddelta = fp.round(ddelta * fp.exp(self.u - self.dt))  # sigmoid(u)
        da_log = self.over_steps(d.g * self.dt * self.a)
        if self.op.skip:
            gradients["d"] = fp.sum(self.over_steps(dy * self.x), -1)
        if self.op.bias:
            gradients["delta_bias"] = self.over_steps(ddelta)[:, 0]
        return gradients | {
            "x": join(d.v * self.dt + dy * self.d),
            "delta": join(ddelta),
            "b": self.over_group(d.k),
            "c": self.over_group(d.q),
            "h0": self.by_channel(d.h0),
            "a_log": fp.sum(da_log, -1) if self.op.heads else da_log,
        }

    def by_head(self, h: Array) -> Array:
        return h.reshape(len(h), self.heads, h.shape[1] // self.heads, h.shape[2]).mT

    def by_channel(self, h: Array) -> Array:
        return h.mT.reshape(len(h), h.shape[1] * h.shape[3], h.shape[2])

    def over_steps(self, x: Array) -> Array:
        """The sum over time and the batch."""
        return self.fp.sum(self.fp.round(x).reshape(-1, *x.shape[2:]))

    def over_group(self, x: Array) -> Array:
        """The sum over the heads that share one `b` and `c`."""
        groups = x.reshape(*x.shape[:2], self.op.groups, self.heads // self.op.groups, x.shape[3])
        return join(self.fp.sum(groups, 3))
