"""What every optimizer does before and after its own rule."""

from collections.abc import Callable, Mapping

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.interface.updater import Updater
from backproof.model.spec import Optimizer
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors, dense


class NumpyUpdater(Updater):
    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        arithmetic: Callable[[str], Arithmetic],
    ) -> None:
        super().__init__(optimizer, state)
        self.options = optimizer.options
        self.t: int = self.options["initial_step"]
        # A weight is updated in the precision of its master copy, if it has one.
        self.arithmetic = {
            name: arithmetic(parts.get("master", parts["weight"]).dtype.name)
            for name, parts in state.items()
        }

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        self.t += 1
        scaled = {
            name: m.round(self.options["rescale"] * m.load(dense(gradients[name])))
            for name, m in self.arithmetic.items()
        }
        for name, g in self.clip(scaled).items():
            old = self.state[name]
            new = self.update(old, g, learning_rate, self.arithmetic[name])
            if self.options.get("lazy") and isinstance(sparse := gradients[name], SparseRows):
                idle = np.setdiff1d(np.arange(len(g)), sparse.rows)
                for part, value in new.items():
                    value[idle] = old[part][idle] if part in old else 0
            self.state[name] = new
        return self.state

    def clip(self, gradients: Tensors) -> Tensors:
        if limit := self.options["clip_value"]:
            return {name: np.clip(g, -limit, limit) for name, g in gradients.items()}
        if limit := self.options["clip_norm"]:
            norms = {name: norm(g, self.arithmetic[name]) for name, g in gradients.items()}
            if self.options["clip_scope"] == "global":
                norms = dict.fromkeys(norms, sum(n * n for n in norms.values()) ** 0.5)
            guard = 1e-6 if self.options["clip_guard"] else 0
            return {k: g * (limit / max(norms[k] + guard, limit)) for k, g in gradients.items()}
        return gradients

    def update(self, parts: Tensors, g: Array, lr: float, m: Arithmetic) -> Tensors:
        """Return the new state of one weight."""
        slots = {name: m.load(value) for name, value in parts.items()}
        w = slots.pop("weight")
        w = slots.pop("master", w)
        w, g = self.decay(w, g, lr)
        w = self.rule(m.round(w), m.round(g), slots, lr, m)
        new = {name: m.store(value) for name, value in slots.items()}
        if "master" in parts:
            new["master"] = m.store(w)
        return {**new, "weight": m.store(w).astype(parts["weight"].dtype)}

    def decay(self, w: Array, g: Array, lr: float) -> tuple[Array, Array]:
        return w - lr * self.options["weight_decay"] * w, g + self.options["l2"] * w

    def rule(self, w: Array, g: Array, slots: Tensors, lr: float, m: Arithmetic) -> Array:
        """Return the new weight, and change `slots` in place. An absent slot is at its start."""
        raise NotImplementedError


def norm(x: Array, m: Arithmetic) -> float:
    return float(np.sqrt(m.sum((x * x).ravel())))
