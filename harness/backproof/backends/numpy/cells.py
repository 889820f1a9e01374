"""One time step of each recurrent cell, forwards and backwards.

A state is the tuple `(h,)`, or `(h, c)` in an LSTM. `memo` is what the backward step needs.
"""

from typing import TypeAlias

import numpy as np

from backproof.backends.numpy.activations import activation
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.ops.recurrent import GRU, Gated, Recurrent
from backproof.tensors.arrays import Array, Tensors

State: TypeAlias = tuple[Array, ...]
Memo: TypeAlias = tuple[Array, ...]
ALL = slice(None)


class Cell:
    """The weights of one layer in one direction, and the sums of their gradients."""

    def __init__(
        self, op: Recurrent, weights: Tensors, keep: Array | float, fp: Arithmetic
    ) -> None:
        self.op, self.fp = op, fp
        self.keep = keep  # recurrent_mask / (1 - recurrent_dropout), or 1
        self.weights = self.load(weights)
        self.grads = {name: np.zeros_like(value) for name, value in self.weights.items()}
        self.f = activation(op.activation, fp)
        self.s = activation(op.gate_activation if isinstance(op, Gated) else "sigmoid", fp)

    def load(self, weights: Tensors) -> Tensors:
        """An absent bias is zero."""
        zeros = np.zeros_like(weights["kernel"][0])
        return {"bias": zeros, "recurrent_bias": zeros, **weights}

    def forward(self, x: Array, state: State) -> tuple[State, Memo]:
        raise NotImplementedError

    def backward(self, memo: Memo, dstate: State) -> tuple[Array, State]:
        """Return dx and the gradient of the previous state; add to `grads`."""
        raise NotImplementedError

    def project(self, x: Array) -> Array:
        """x W + b"""
        return self.fp.round(self.fp.matmul(x, self.weights["kernel"]) + self.weights["bias"])

    def project_back(self, x: Array, dz: Array) -> Array:
        self.accumulate("kernel", self.fp.matmul(x.T, dz))
        self.accumulate("bias", self.fp.sum(dz))
        return self.fp.matmul(dz, self.weights["kernel"].T)

    def recur(self, h: Array, gates: slice = ALL) -> Array:
        """p U + d, for the columns of some gates."""
        product = self.fp.matmul(h * self.keep, self.weights["recurrent_kernel"][:, gates])
        return self.fp.round(product + self.weights["recurrent_bias"][gates])

    def recur_back(self, h: Array, dz: Array, gates: slice = ALL) -> Array:
        self.accumulate("recurrent_kernel", self.fp.matmul((h * self.keep).T, dz), gates)
        self.accumulate("recurrent_bias", self.fp.sum(dz), gates)
        return self.fp.matmul(dz, self.weights["recurrent_kernel"][:, gates].T) * self.keep

    def accumulate(self, name: str, term: Array, gates: slice = ALL) -> None:
        self.grads[name][..., gates] = self.fp.round(self.grads[name][..., gates] + term)

    def split(self, z: Array) -> list[Array]:
        """Cut columns into one block for each gate."""
        units = self.op.units
        return [z[:, start : start + units] for start in range(0, z.shape[1], units)]

    def join(self, *blocks: Array) -> Array:
        return self.fp.round(np.concatenate(blocks, axis=1))


class RNNCell(Cell):
    def forward(self, x: Array, state: State) -> tuple[State, Memo]:
        (h_prev,) = state
        z = self.fp.round(self.project(x) + self.recur(h_prev))
        h = self.f.value(z)
        return (h,), (x, h_prev, z, h)

    def backward(self, memo: Memo, dstate: State) -> tuple[Array, State]:
        x, h_prev, z, h = memo
        (dh,) = dstate
        dz = self.fp.round(dh * self.f.slope(z, h))
        return self.project_back(x, dz), (self.recur_back(h_prev, dz),)


class LSTMCell(Cell):
    def forward(self, x: Array, state: State) -> tuple[State, Memo]:
        h_prev, c_prev = state
        z_i, z_f, z_g, z_o = self.split(self.fp.round(self.project(x) + self.recur(h_prev)))
        i, f, g, o = self.s.value(z_i), self.s.value(z_f), self.f.value(z_g), self.s.value(z_o)
        c = self.cell_state(f * c_prev + i * g)
        squashed = self.f.value(c)
        h = self.fp.round(o * squashed)
        return (h, c), (x, h_prev, c_prev, z_i, z_f, z_g, z_o, i, f, g, o, c, squashed)

    def cell_state(self, c: Array) -> Array:
        return self.fp.round(c)

    def backward(self, memo: Memo, dstate: State) -> tuple[Array, State]:
        x, h_prev, c_prev, z_i, z_f, z_g, z_o, i, f, g, o, c, squashed = memo
        dh, dc = dstate
        dc = self.fp.round(dc + dh * o * self.f.slope(c, squashed))
        dz = self.join(
            dc * g * self.s.slope(z_i, i),
            dc * c_prev * self.s.slope(z_f, f),
            dc * i * self.f.slope(z_g, g),
            dh * squashed * self.s.slope(z_o, o),
        )
        return self.project_back(x, dz), (self.recur_back(h_prev, dz), self.fp.round(dc * f))


class GRUCell(Cell):
    """`u` is the update gate, z in Keras's naming; `z_*` are the gates' arguments."""

    op: GRU

    def columns(self) -> tuple[slice, slice]:
        """The columns of the two gates, and those of the candidate."""
        edge = 2 * self.op.units
        return slice(None, edge), slice(edge, None)

    def forward(self, x: Array, state: State) -> tuple[State, Memo]:
        (h_prev,) = state
        gates, candidate = self.columns()
        projected = self.project(x)
        z_u, z_r = self.split(self.fp.round(projected[:, gates] + self.recur(h_prev, gates)))
        u, r = self.s.value(z_u), self.s.value(z_r)
        if self.op.reset_after:
            recurred = self.recur(h_prev, candidate)
            z_n = self.fp.round(projected[:, candidate] + r * recurred)
        else:
            recurred = self.recur(self.fp.round(r * h_prev), candidate)
            z_n = self.fp.round(projected[:, candidate] + recurred)
        n = self.f.value(z_n)
        h = self.fp.round(self.blend(u, h_prev, n))
        return (h,), (x, h_prev, z_u, z_r, z_n, u, r, n, recurred)

    def blend(self, u: Array, h_prev: Array, n: Array) -> Array:
        h: Array = u * h_prev + (1 - u) * n
        return h

    def blend_back(self, u: Array, h_prev: Array, n: Array, dh: Array) -> tuple[Array, ...]:
        """The gradients of `u`, `h_prev` and `n`."""
        return dh * (h_prev - n), dh * u, dh * (1 - u)

    def backward(self, memo: Memo, dstate: State) -> tuple[Array, State]:
        x, h_prev, z_u, z_r, z_n, u, r, n, recurred = memo
        (dh,) = dstate
        gates, candidate = self.columns()
        du, dkept, dn = self.blend_back(u, h_prev, n, dh)
        dz_n = self.fp.round(dn * self.f.slope(z_n, n))
        if self.op.reset_after:
            dr = dz_n * recurred
            dh_prev = self.recur_back(h_prev, self.fp.round(dz_n * r), candidate)
        else:
            dreset = self.recur_back(self.fp.round(r * h_prev), dz_n, candidate)
            dr, dh_prev = dreset * h_prev, dreset * r
        dz_gates = self.join(du * self.s.slope(z_u, u), dr * self.s.slope(z_r, r))
        dh_prev = self.fp.round(dh_prev + dkept + self.recur_back(h_prev, dz_gates, gates))
        return self.project_back(x, self.join(dz_gates, dz_n)), (dh_prev,)
