"""The update rules. `backproof.ops.optimizers` gives their equations and conventions."""

import math

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.updater import NumpyUpdater, norm
from backproof.tensors.arrays import Array, Tensors


def average(slots: Tensors, name: str, decay: float, value: Array, m: Arithmetic) -> Array:
    """Move a running average towards a value, and return it."""
    slots[name] = m.add_decayed(decay, slots.get(name, 0), (1 - decay) * value)
    return slots[name]


def accumulate(slots: Tensors, name: str, decay: float, value: Array, m: Arithmetic) -> Array:
    """Add a value to a decaying sum, and return it."""
    slots[name] = m.add_decayed(decay, slots.get(name, 0), value)
    return slots[name]


class SGD(NumpyUpdater):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        mu, nesterov = self.options["momentum"], self.options["nesterov"]
        if not mu:
            return w - lr * g
        if self.options["rate_placement"] == "inside":
            v = accumulate(slots, "velocity", mu, -lr * g, m)
            return w + (mu * v - lr * g if nesterov else v)
        v = accumulate(slots, "velocity", mu, g, m)
        return w - lr * (g + mu * v if nesterov else v)


class Moments(NumpyUpdater):
    def moments(self, g: Array, slots: Tensors, m: Arithmetic) -> tuple[Array, Array]:
        first = average(slots, "m", self.options["beta1"], g, m)
        return first, average(slots, "v", self.options["beta2"], m.round(g * g), m)

    def correction(self, beta: str, m: Arithmetic) -> float:
        return 1 - m.power(self.options[beta], self.t)


class Adam(Moments):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        first, second = self.moments(g, slots, m)
        c1, c2 = self.correction("beta1", m), self.correction("beta2", m)
        u = second / c2
        if self.options["amsgrad"] == "raw":
            slots["v_max"] = np.maximum(slots.get("v_max", 0), second)
            u = slots["v_max"] / c2
        elif self.options["amsgrad"] == "corrected":
            u = slots["v_max"] = m.round(np.maximum(slots.get("v_max", 0), u))
        epsilon: float = self.options["epsilon"]
        if self.options["epsilon_placement"] == "uncorrected":
            epsilon /= math.sqrt(c2)
        return w - lr * (first / c1) / m.round(np.sqrt(u) + epsilon)


class Adamax(Moments):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        first = average(slots, "m", self.options["beta1"], g, m)
        epsilon = dict.fromkeys(("denominator", "gradient", "decayed"), 0.0)
        epsilon[self.options["epsilon_placement"]] = self.options["epsilon"]
        decayed = self.options["beta2"] * slots.get("u", 0) + epsilon["decayed"]
        slots["u"] = m.round(np.maximum(decayed, abs(g) + epsilon["gradient"]))
        denominator = m.round(slots["u"] + epsilon["denominator"])
        return w - lr * (first / self.correction("beta1", m)) / denominator


class Nadam(Moments):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        first, second = self.moments(g, slots, m)
        mu, mu_next, product, product_next = self.schedule()
        ahead = m.round(mu_next * first / (1 - product_next) + (1 - mu) * g / (1 - product))
        root = np.sqrt(second / self.correction("beta2", m))
        return w - lr * ahead / m.round(root + self.options["epsilon"])

    def schedule(self) -> tuple[float, float, float, float]:
        """mu(t), mu(t + 1), and the products of mu up to each."""
        decay = self.options["momentum_decay"]
        times = np.arange(1, self.t + 2)
        mus = self.options["beta1"] * (1 - (0.5 if decay else 0) * 0.96 ** (decay * times))
        return float(mus[-2]), float(mus[-1]), float(mus[:-1].prod()), float(mus.prod())


class Lamb(Moments):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        first, second = self.moments(g, slots, m)
        root = np.sqrt(second / self.correction("beta2", m))
        u = (first / self.correction("beta1", m)) / m.round(root + self.options["epsilon"])
        u = m.round(u + self.options["trust_decay"] * w)
        w_norm, u_norm = norm(w, m), norm(u, m)
        return w - lr * (w_norm / u_norm if w_norm and u_norm else 1) * u


class Lion(NumpyUpdater):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        beta1: float = self.options["beta1"]
        direction = m.sign(beta1 * slots.get("m", 0) + (1 - beta1) * g)
        average(slots, "m", self.options["beta2"], g, m)
        return w - lr * direction


class RootScaled(NumpyUpdater):
    def root(self, v: Array, m: Arithmetic) -> Array:
        if self.options["epsilon_placement"] == "inside":
            return m.round(np.sqrt(v + self.options["epsilon"]))
        return m.round(np.sqrt(v) + self.options["epsilon"])


class RMSprop(RootScaled):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        rho, mu = self.options["rho"], self.options["momentum"]
        v = average(slots, "v", rho, m.round(g * g), m)
        if self.options["centered"]:
            v = m.round(v - m.round(average(slots, "mean", rho, g, m) ** 2))
        u = m.round(g / self.root(v, m))
        if not mu:
            return w - lr * u
        if self.options["rate_placement"] == "inside":
            return w - accumulate(slots, "velocity", mu, lr * u, m)
        return w - lr * accumulate(slots, "velocity", mu, u, m)


class Adagrad(RootScaled):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        start = slots.get("accumulator", self.options["initial_accumulator"])
        slots["accumulator"] = m.round(start + m.round(g * g))
        return w - lr * g / self.root(slots["accumulator"], m)


class Adadelta(NumpyUpdater):
    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        rho, epsilon = self.options["rho"], self.options["epsilon"]
        v = average(slots, "v", rho, m.round(g * g), m)
        delta = m.round(g * (slots.get("u", 0) + epsilon) ** 0.5 / np.sqrt(v + epsilon))
        average(slots, "u", rho, m.round(delta * delta), m)
        return w - lr * delta
