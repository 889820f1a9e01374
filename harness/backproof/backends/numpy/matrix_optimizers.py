"""Muon and Adafactor. `backproof.ops.matrix_optimizers` gives their equations and conventions."""

import math

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.optimizers import accumulate, average
from backproof.backends.numpy.updater import NumpyUpdater, norm
from backproof.ops import matrix_optimizers
from backproof.tensors.arrays import Array, Tensors


class Muon(NumpyUpdater[matrix_optimizers.Muon]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        x = self.normalized(self.direction(g, slots, fp), fp)
        rows, columns = w.shape
        # The result is the same either way, and this way X @ X.T is the smaller product.
        x = self.newton_schulz(x.T, fp).T if rows > columns else self.newton_schulz(x, fp)
        return w - lr * self.shape_scale(rows, columns) * x if w.size else w

    def direction(self, g: Array, slots: Tensors, fp: Arithmetic) -> Array:
        mu, form = self.rule.momentum, self.rule.momentum_form
        term = g if form == "sum" else (1 - mu) * g
        m = accumulate(slots, "m", mu, term, fp)
        c, c_next = (
            1 - fp.power(mu, t) if form == "corrected" else 1 for t in (self.t, self.t + 1)
        )
        return fp.round(mu * m / c_next + term / c if self.rule.nesterov else m / c)

    def normalized(self, u: Array, fp: Arithmetic) -> Array:
        size, epsilon = norm(u, fp), self.rule.epsilon
        size = size + epsilon if self.rule.epsilon_placement == "added" else max(size, epsilon)
        return fp.round(u / fp.round(fp.load(np.asarray(size))))

    def newton_schulz(self, x: Array, fp: Arithmetic) -> Array:
        a, b, c = self.rule.ns_a, self.rule.ns_b, self.rule.ns_c
        for _ in range(self.rule.ns_steps):
            gram = fp.matmul(x, x.T)
            polynomial = fp.round(fp.round(b * gram) + fp.round(c * fp.matmul(gram, gram)))
            x = fp.round(fp.round(a * x) + fp.matmul(polynomial, x))
        return x

    def shape_scale(self, rows: int, columns: int) -> float:
        return {
            "rms": 0.2 * math.sqrt(max(rows, columns)),
            "tall": math.sqrt(max(1, rows / columns)),
            "wide": math.sqrt(max(1, columns / rows)),
            "none": 1.0,
        }[self.rule.shape_scale]


class Adafactor(NumpyUpdater[matrix_optimizers.Adafactor]):
    def decay(self, w: Array, g: Array, lr: float) -> tuple[Array, Array]:
        self.undecayed = w
        return super().decay(w, g, lr)

    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        u = self.clipped(fp.round(g * fp.rsqrt(self.variance(g, slots, fp))), fp)
        rate = min(lr, 1 / math.sqrt(self.t)) if self.rule.relative_step else lr
        if self.rule.weight_scale != "off":
            size = rms(w if self.rule.weight_scale == "decayed" else self.undecayed, fp)
            rate *= max(self.rule.min_scale, size)
        return w - rate * u

    def beta(self) -> float:
        return float(1 - self.t**-self.rule.decay_exponent)

    def variance(self, g: Array, slots: Tensors, fp: Arithmetic) -> Array:
        epsilon, beta = self.rule.epsilon, fp.near_one(self.beta())
        added, floor = (epsilon, 0) if self.rule.epsilon_placement == "added" else (0, epsilon)
        s = fp.round(g * g + added)
        if axes := self.rule.factored(g.shape):
            i, j = axes
            row = np.expand_dims(average(slots, "row", beta, mean(s, j, fp), fp), j)
            column = np.expand_dims(average(slots, "column", beta, mean(s, i, fp), fp), i)
            overall = np.expand_dims(mean(row, i, fp), i)
            v = fp.round(row * column / np.maximum(overall, floor))
        else:
            v = average(slots, "v", beta, s, fp)
        return np.asarray(np.maximum(v, floor**2))

    def clipped(self, u: Array, fp: Arithmetic) -> Array:
        return fp.round(u / max(1, rms(u, fp) / self.rule.clip_threshold))


def mean(x: Array, axis: int, fp: Arithmetic) -> Array:
    return fp.sum(x / x.shape[axis], axis)


def rms(x: Array, fp: Arithmetic) -> float:
    return math.sqrt(mean((x * x).ravel(), 0, fp))
