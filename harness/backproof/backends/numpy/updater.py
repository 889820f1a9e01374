"""What every optimizer does before and after its own rule."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.interface.updater import Updater
from backproof.model.spec import Optimizer
from backproof.ops.optimizers import Adam, Rule
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors, dense

R = TypeVar("R", bound=Rule)


class NumpyUpdater(Updater, Generic[R]):
    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        rule: R,
        arithmetic: Callable[[str], Arithmetic],
    ) -> None:
        super().__init__(optimizer, state)
        self.rule, self.t = rule, rule.initial_step
        # A weight is updated in the precision of its master copy, if it has one.
        self.arithmetic = {
            name: arithmetic(parts.get("master", parts["weight"]).dtype.name)
            for name, parts in state.items()
        }

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        self.t += 1
        scaled = {
            name: fp.round(self.rule.rescale * fp.load(dense(gradients[name])))
            for name, fp in self.arithmetic.items()
        }
        for name, g in self.clip(scaled).items():
            old = self.state[name]
            new = self.update(old, g, learning_rate, self.arithmetic[name])
            if is_lazy(self.rule) and isinstance(sparse := gradients[name], SparseRows):
                unlisted = np.setdiff1d(np.arange(len(g)), sparse.rows)
                for part, value in new.items():
                    value[unlisted] = old[part][unlisted] if part in old else 0
            self.state[name] = new
        return self.state

    def clip(self, gradients: Tensors) -> Tensors:
        if limit := self.rule.clip_value:
            return {name: np.clip(g, -limit, limit) for name, g in gradients.items()}
        if limit := self.rule.clip_norm:
            norms = {name: norm(g, self.arithmetic[name]) for name, g in gradients.items()}
            if self.rule.clip_scope == "global":
                norms = dict.fromkeys(norms, sum(n * n for n in norms.values()) ** 0.5)
            guard = 1e-6 if self.rule.clip_guard else 0
            return {k: g * (limit / max(norms[k] + guard, limit)) for k, g in gradients.items()}
        return gradients

    def update(self, parts: Tensors, g: Array, lr: float, fp: Arithmetic) -> Tensors:
        """Return the new state of one weight."""
        slots = {name: fp.load(value) for name, value in parts.items()}
        w = slots.pop("weight")
        w = slots.pop("master", w)
        w, g = self.decay(w, g, lr)
        w = self.apply(fp.round(w), fp.round(g), slots, lr, fp)
        new = {name: fp.store(value) for name, value in slots.items()}
        if "master" in parts:
            new["master"] = fp.store(w)
        return {**new, "weight": fp.store(w).astype(parts["weight"].dtype)}

    def decay(self, w: Array, g: Array, lr: float) -> tuple[Array, Array]:
        return w - lr * self.rule.weight_decay * w, g + self.rule.l2 * w

    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        """Return the new weight, and change `slots` in place. An absent slot is at its start."""
        raise NotImplementedError


def is_lazy(rule: Rule) -> bool:
    return isinstance(rule, Adam) and rule.lazy


def norm(x: Array, fp: Arithmetic) -> float:
    return float(np.sqrt(fp.sum((x * x).ravel())))
