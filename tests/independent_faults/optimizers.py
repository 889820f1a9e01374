"""Optimizers in tensor operations."""

import math

import torch

import backproof


class Optimizer(backproof.Updater):
    def __init__(self, optimizer, state, parts):
        super().__init__(optimizer, state)
        self.parts, self.options = parts, parts.options(dict(optimizer.options))
        self.updates, self.rates = self.options["initial_step"], []
        self.held = {
            name: {part: torch.tensor(value.copy()) for part, value in arrays.items()}
            for name, arrays in state.items()
        }

    def step(self, gradients, learning_rate):
        o, parts = self.options, self.parts
        if o.get("lazy"):
            raise backproof.Unsupported("no lazy updates")
        self.updates += 1
        self.t = parts.count(self.updates)
        self.rates.append(learning_rate)
        decay = parts.decay_rate(learning_rate, self.rates[0]) * o["weight_decay"]
        rule = getattr(self, self.optimizer.kind)
        for name, g in self.clipped(gradients):
            held = self.held[name]
            g = g + o["l2"] * held["weight"]
            held["weight"] = parts.decay(held["weight"], decay)
            held["weight"] = parts.late_decay(held["weight"] - rule(held, g, learning_rate), decay)
        # Slots are optional, and many backends keep theirs to themselves.
        return {name: {"weight": held["weight"].numpy()} for name, held in self.held.items()}

    def clipped(self, gradients):
        o = self.options
        pairs = [
            (name, torch.tensor(piece.copy()) * o["rescale"])
            for name, g in gradients.items()
            for piece in (self.parts.pieces(g) if isinstance(g, backproof.SparseRows) else [g])
        ]
        if o["clip_value"]:
            pairs = [(name, self.parts.clip(g, o["clip_value"])) for name, g in pairs]
        overall = math.hypot(*(g.norm() for _, g in pairs)) if o["clip_norm"] else 0
        for name, g in pairs:
            if o["clip_norm"]:
                norm = overall if o["clip_scope"] == "global" else float(g.norm())
                norm += self.parts.guard(o["clip_guard"])
                g = g * (o["clip_norm"] / max(norm, o["clip_norm"]))
            yield name, g

    def average(self, held, slot, value, option):
        beta = self.options[option]
        held[slot] = beta * held.get(slot, 0) + (1 - beta) * value
        return held[slot]

    def root(self, v):
        epsilon, inside = self.options["epsilon"], self.options["epsilon_placement"] == "inside"
        return (v + epsilon).sqrt() if inside else v.sqrt() + epsilon

    def with_momentum(self, held, g, rate, sign=1):
        """`sign` is that with which a velocity holds the rate: SGD's points downhill."""
        mu = self.options["momentum"]
        if not mu:
            return rate * g
        if self.options["rate_placement"] == "inside":
            g, rate = sign * rate * g, sign
        velocity = held["velocity"] = mu * held.get("velocity", 0) + g
        ahead = self.options.get("nesterov")
        return rate * (self.parts.look_ahead(g, mu * velocity) if ahead else velocity)

    def sgd(self, held, g, rate):
        return self.with_momentum(held, g, rate, sign=-1)

    def moments(self, held, g):
        c1, c2 = self.parts.corrections(self.options["beta1"], self.options["beta2"], self.t)
        return self.average(held, "m", g, "beta1"), self.average(held, "v", g * g, "beta2"), c1, c2

    def adam(self, held, g, rate):
        o = self.options
        m, v, c1, c2 = self.moments(held, g)
        held["v"], u = self.parts.stored_v(v, c2), v / c2
        if o["amsgrad"] != "off":
            raw = o["amsgrad"] == "raw"
            held["v_max"] = torch.maximum(held.get("v_max", 0 * v), v if raw else u)
            u = held["v_max"] / (c2 if raw else 1)
        epsilon = o["epsilon"] / (1 if o["epsilon_placement"] == "corrected" else math.sqrt(c2))
        direction = m / c1 / self.parts.adam_denominator(u, epsilon)
        return rate * self.parts.clip_direction(direction, o["clip_value"])

    def nadam(self, held, g, rate):
        beta1, decay = self.options["beta1"], self.options["momentum_decay"]
        *mus, next_mu = (
            beta1 * (1 - 0.5 * 0.96 ** (decay * t)) if decay else beta1
            for t in range(1, self.t + 2)
        )
        m, v, _, c2 = self.moments(held, g)
        product = math.prod(mus)
        next_product = self.parts.next_product(product, mus[-1], next_mu)
        n = next_mu * m / (1 - next_product) + (1 - mus[-1]) * g / (1 - product)
        return rate * n / ((v / c2).sqrt() + self.options["epsilon"])

    def lamb(self, held, g, rate):
        o, w = self.options, held["weight"]
        m, v, c1, c2 = self.moments(held, g)
        u = m / c1 / ((v / c2).sqrt() + o["epsilon"]) + o["trust_decay"] * w
        return rate * u * (w.norm() / u.norm() if w.any() and u.any() else 1)

    def rmsprop(self, held, g, rate):
        v = self.average(held, "v", g * g, "rho")
        if self.options["centered"]:
            v = v - self.average(held, "mean", g, "rho") ** 2
        return self.with_momentum(held, g / self.root(v), rate)

    def adagrad(self, held, g, rate):
        held["accumulator"] = held.get("accumulator", self.options["initial_accumulator"]) + g * g
        return rate * g / self.root(held["accumulator"])

    def adadelta(self, held, g, rate):
        epsilon = self.options["epsilon"]
        v = self.average(held, "v", g * g, "rho")
        d = g * ((held.get("u", 0) + epsilon) / (v + epsilon)).sqrt()
        self.average(held, "u", d * d, "rho")
        return self.parts.adadelta_rate(rate) * d
