"""The update rules. `backproof.ops.optimizers` gives their equations and conventions."""

import math
from typing import TypeVar

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.updater import NumpyUpdater, norm
from backproof.ops import optimizers
from backproof.tensors.arrays import Array, Tensors

M = TypeVar("M", bound=optimizers.Moments)


def average(slots: Tensors, name: str, decay: float, value: Array, fp: Arithmetic) -> Array:
    """Move a running average towards a value, and return it."""
    return accumulate(slots, name, decay, (1 - decay) * value, fp)


def accumulate(slots: Tensors, name: str, decay: float, value: Array, fp: Arithmetic) -> Array:
    """Add a value to a decaying sum, and return it."""
    slots[name] = fp.add_decayed(decay, slots.get(name, 0), value)
    return slots[name]


class SGD(NumpyUpdater[optimizers.SGD]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        mu, nesterov = self.rule.momentum, self.rule.nesterov
        if not mu:
            return w - lr * g
        if self.rule.rate_placement == "inside":
            v = accumulate(slots, "velocity", mu, -lr * g, fp)
            return w + (mu * v - lr * g if nesterov else v)
        v = accumulate(slots, "velocity", mu, g, fp)
        return w - lr * (g + mu * v if nesterov else v)


class Moments(NumpyUpdater[M]):
    def moments(self, g: Array, slots: Tensors, fp: Arithmetic) -> tuple[Array, Array]:
        m = average(slots, "m", self.rule.beta1, g, fp)
        return m, average(slots, "v", self.rule.beta2, fp.round(g * g), fp)

    def correction(self, beta: float, fp: Arithmetic) -> float:
        return 1 - fp.power(beta, self.t)


class Adam(Moments[optimizers.Adam]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        m, v = self.moments(g, slots, fp)
        c1, c2 = self.correction(self.rule.beta1, fp), self.correction(self.rule.beta2, fp)
        m_hat, v_hat = m / c1, v / c2
        if self.rule.amsgrad == "raw":
            slots["v_max"] = np.maximum(slots.get("v_max", 0), v)
            v_hat = slots["v_max"] / c2
        elif self.rule.amsgrad == "corrected":
            v_hat = slots["v_max"] = fp.round(np.maximum(slots.get("v_max", 0), v_hat))
        epsilon = self.rule.epsilon
        if self.rule.epsilon_placement == "uncorrected":
            epsilon /= math.sqrt(c2)
        return w - lr * m_hat / fp.round(np.sqrt(v_hat) + epsilon)


class Adamax(Moments[optimizers.Adamax]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        m = average(slots, "m", self.rule.beta1, g, fp)
        epsilon = dict.fromkeys(("denominator", "gradient", "decayed"), 0.0)
        epsilon[self.rule.epsilon_placement] = self.rule.epsilon
        decayed = self.rule.beta2 * slots.get("u", 0) + epsilon["decayed"]
        slots["u"] = fp.round(np.maximum(decayed, abs(g) + epsilon["gradient"]))
        m_hat = m / self.correction(self.rule.beta1, fp)
        return w - lr * m_hat / fp.round(slots["u"] + epsilon["denominator"])


class Nadam(Moments[optimizers.Nadam]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        m, v = self.moments(g, slots, fp)
        mu, mu_next, product, product_next = self.schedule()
        m_hat = fp.round(mu_next * m / (1 - product_next) + (1 - mu) * g / (1 - product))
        v_hat = v / self.correction(self.rule.beta2, fp)
        return w - lr * m_hat / fp.round(np.sqrt(v_hat) + self.rule.epsilon)

    def schedule(self) -> tuple[float, float, float, float]:
        """mu(t), mu(t + 1), and the products of mu up to each."""
        decay = self.rule.momentum_decay
        times = np.arange(1, self.t + 2)
        mus = self.rule.beta1 * (1 - (0.5 if decay else 0) * 0.96 ** (decay * times))
        return float(mus[-2]), float(mus[-1]), float(mus[:-1].prod()), float(mus.prod())


class Lamb(Moments[optimizers.Lamb]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        m, v = self.moments(g, slots, fp)
        v_hat = v / self.correction(self.rule.beta2, fp)
        m_hat = m / self.correction(self.rule.beta1, fp)
        u = m_hat / fp.round(np.sqrt(v_hat) + self.rule.epsilon)
        u = fp.round(u + self.rule.trust_decay * w)
        w_norm, u_norm = norm(w, fp), norm(u, fp)
        return w - lr * (w_norm / u_norm if w_norm and u_norm else 1) * u


class Lion(NumpyUpdater[optimizers.Lion]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        beta1 = self.rule.beta1
        direction = fp.sign(beta1 * slots.get("m", 0) + (1 - beta1) * g)
        average(slots, "m", self.rule.beta2, g, fp)
        return w - lr * direction


def root(v: Array, rule: optimizers.RMSprop | optimizers.Adagrad, fp: Arithmetic) -> Array:
    if rule.epsilon_placement == "inside":
        return fp.round(np.sqrt(v + rule.epsilon))
    return fp.round(np.sqrt(v) + rule.epsilon)


class RMSprop(NumpyUpdater[optimizers.RMSprop]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        rho, mu = self.rule.rho, self.rule.momentum
        v = average(slots, "v", rho, fp.round(g * g), fp)
        if self.rule.centered:
            v = fp.round(v - fp.round(average(slots, "mean", rho, g, fp) ** 2))
        u = fp.round(g / root(v, self.rule, fp))
        if not mu:
            return w - lr * u
        if self.rule.rate_placement == "inside":
            return w - accumulate(slots, "velocity", mu, lr * u, fp)
        return w - lr * accumulate(slots, "velocity", mu, u, fp)


class Adagrad(NumpyUpdater[optimizers.Adagrad]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        start = slots.get("accumulator", self.rule.initial_accumulator)
        slots["accumulator"] = fp.round(start + fp.round(g * g))
        return w - lr * g / root(slots["accumulator"], self.rule, fp)


class Adadelta(NumpyUpdater[optimizers.Adadelta]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        rho, epsilon = self.rule.rho, self.rule.epsilon
        v = average(slots, "v", rho, fp.round(g * g), fp)
        delta = fp.round(g * (slots.get("u", 0) + epsilon) ** 0.5 / np.sqrt(v + epsilon))
        average(slots, "u", rho, fp.round(delta * delta), fp)
        return w - lr * delta
