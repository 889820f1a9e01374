"""What every optimizer does before and after its own rule."""

from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.interface.updater import Updater
from backproof.model.spec import Optimizer
from backproof.ops.optimizers import Adagrad, Adam, Rule
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors, dense

R = TypeVar("R", bound=Rule)


class NumpyUpdater(Updater, Generic[R]):
    t: int
    """The step count of the weight that is being updated."""

    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        rule: R,
        arithmetic: Callable[[str], Arithmetic],
    ) -> None:
        super().__init__(optimizer, state)
        self.rule = rule
        self.counts = dict.fromkeys(state, rule.initial_step)
        self.scale, self.streak = rule.loss_scale or 1.0, 0
        # A weight is updated in the precision of its master copy, if it has one.
        self.arithmetic = {
            name: arithmetic(parts.get("master", parts["weight"]).dtype.name)
            for name, parts in state.items()
        }

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        if self.rule.loss_scale and self.overflowed(gradients):
            self.skip()
        else:
            self.count(gradients.keys())
            self.descend(gradients, learning_rate)
            self.grow()
        return self.state

    def overflowed(self, gradients: Mapping[str, Gradient]) -> bool:
        values = (g.values if isinstance(g, SparseRows) else g for g in gradients.values())
        return not all(np.isfinite(value).all() for value in values)

    def skip(self) -> None:
        self.scale, self.streak = self.scale / 2, 0
        for name, parts in self.state.items():
            shapes = self.rule.slot_shapes(parts["weight"].shape)
            start = self.rule.initial_accumulator if isinstance(self.rule, Adagrad) else 0
            for slot, shape in shapes.items():
                parts.setdefault(slot, self.arithmetic[name].store(np.full(shape, start)))

    def grow(self) -> None:
        self.streak += 1
        if self.rule.loss_scale and self.streak == self.rule.growth_interval:
            self.scale, self.streak = self.scale * 2, 0

    def count(self, with_gradient: Collection[str]) -> None:
        idle = self.arithmetic.keys() - with_gradient if self.rule.counts_by_weight else set()
        for name in self.counts.keys() - idle:
            self.counts[name] += 1

    def descend(self, gradients: Mapping[str, Gradient], learning_rate: float) -> None:
        factor = self.rule.rescale / self.scale
        scaled = {
            name: fp.round(factor * fp.load(dense(gradients[name])))
            for name, fp in self.arithmetic.items()
            if name in gradients
        }
        for name, g in self.clip(scaled).items():
            old, self.t = self.state[name], self.counts[name]
            new = self.update(old, g, learning_rate, self.arithmetic[name])
            if is_lazy(self.rule) and isinstance(sparse := gradients[name], SparseRows):
                unlisted = np.setdiff1d(np.arange(len(g)), sparse.rows)
                for part, value in new.items():
                    value[unlisted] = old[part][unlisted] if part in old else 0
            self.state[name] = new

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
        decayed, g = self.decay(w, g, lr)
        w = self.apply(fp.round(fp.cancelling(decayed, w)), fp.round(g), slots, lr, fp)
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
