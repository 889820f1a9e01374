"""Drive a Keras optimizer through a case: its state, its gradients and master weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from backproof.interface.tables import entry
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.ops.optimizers import Adam, Rule
from backproof.tensors.arrays import Tensors
from backproof.tensors.names import state_name
from backproof_gen.keras_backend.composed import Composed, norm
from backproof_gen.keras_backend.framework import Named, Tensor, engine, keras, ops
from backproof_gen.keras_backend.optimizers import CHOICES


class KerasUpdater:
    """`state` is that of `Case.optimizer_state`. A master is the variable that Keras updates."""

    def __init__(self, optimizer: Optimizer, state: Mapping[str, Tensors]) -> None:
        rule: Rule = rule_of(optimizer)
        self.rule = rule
        make, names = entry(CHOICES, optimizer.kind, "optimizer")(rule)
        self.variables = {}
        for number, (name, parts) in enumerate(state.items()):
            value = parts.get("master", parts["weight"])
            self.variables[name] = keras.Variable(value, dtype=value.dtype.name, name=f"w{number}")
        self.rounded = {k: v["weight"].dtype.name for k, v in state.items() if "master" in v}

        # Keras's clipping has no guard, would follow the L2 term, and takes a global norm
        # only over one dtype.
        mixed = len({variable.dtype for variable in self.variables.values()}) > 1
        self.keras_clips = not (
            rule.clip_guard or rule.l2 or (mixed and rule.clip_scope == "global")
        )
        # Given a number, Keras would hold the rate in `floatx`, whatever the weights' dtypes.
        self.rate = rate = keras.Variable(np.zeros(()), dtype="float64", trainable=False)
        self.optimizer = make(
            learning_rate=lambda: rate.value,
            weight_decay=rule.weight_decay or None,
            **(_clip_arguments(rule) if self.keras_clips else {}),
        )
        self.optimizer.build(list(self.variables.values()))
        self.optimizer.iterations.assign(rule.initial_step)

        held = {variable.name: variable for variable in self.optimizer.variables}
        self.slots = {}
        for name, variable in self.variables.items():
            for slot in rule.slots():
                found = held[f"{variable.name}_{names.get(slot, slot)}"]
                if slot in state[name]:
                    found.assign(state[name][slot])
                self.slots[state_name(name, slot)] = found

    def step(self, gradients: Mapping[str, Tensor], learning_rate: float) -> Named:
        """Update the weights, and return them with their masters and slots, by full name."""
        self.rate.assign(np.array(learning_rate, np.float64))
        saved = self._to_restore(gradients)
        self.optimizer.apply(self._prepare(gradients))
        for variable, listed, before in saved:
            variable.assign(ops.where(listed, variable.value, before))
        state = {name: _snapshot(slot) for name, slot in self.slots.items()}
        for name, variable in self.variables.items():
            state[name] = value = _snapshot(variable)
            if name in self.rounded:
                state[state_name(name, "master")] = value
                state[name] = ops.cast(value, self.rounded[name])
        return state

    def _to_restore(self, gradients: Mapping[str, Tensor]) -> list[tuple[Any, Tensor, Tensor]]:
        """Keras has no lazy Adam, so the rows that it would leave alone are put back afterwards.

        Returns each variable that has such rows, a mask of its listed rows, and its value.
        """
        if not (isinstance(self.rule, Adam) and self.rule.lazy):
            return []
        saved = []
        for name, weight in self.variables.items():
            if (rows := engine.rows(gradients[name])) is not None:
                listed = ops.isin(ops.arange(weight.shape[0], dtype=rows.dtype), rows)
                listed = ops.reshape(listed, (-1,) + (1,) * (weight.ndim - 1))
                slots = [self.slots[state_name(name, slot)] for slot in self.rule.slots()]
                saved += [(held, listed, _snapshot(held)) for held in (weight, *slots)]
        return saved

    def _prepare(self, gradients: Mapping[str, Tensor]) -> list[Tensor]:
        """Do what comes before Keras's part of the update."""
        rule = self.rule
        prepared = []
        for name, variable in self.variables.items():
            g = ops.cast(gradients[name], variable.dtype)
            # Keras squares and clips each listed row by itself, which is wrong if one is repeated.
            composed = isinstance(self.optimizer, Composed)
            g = engine.dense(g) if composed else engine.sum_duplicates(g)
            prepared.append(g if rule.rescale == 1 else ops.multiply(g, rule.rescale))
        if not self.keras_clips:
            prepared = _clip(rule, [engine.dense(g) for g in prepared])
        if rule.l2:
            pairs = zip(prepared, self.variables.values(), strict=True)
            prepared = [g + rule.l2 * variable.value for g, variable in pairs]
        return prepared


def _snapshot(variable: Any) -> Tensor:
    return ops.stop_gradient(engine.copy(variable.value))


def _clip_arguments(rule: Rule) -> dict[str, Any]:
    by_norm = "global_clipnorm" if rule.clip_scope == "global" else "clipnorm"
    return {"clipvalue": rule.clip_value or None, by_norm: rule.clip_norm or None}


def _clip(rule: Rule, gradients: list[Tensor]) -> list[Tensor]:
    if rule.clip_value:
        return [ops.clip(g, -rule.clip_value, rule.clip_value) for g in gradients]
    if not rule.clip_norm:
        return gradients
    if rule.clip_scope == "global":
        norms = [norm(*gradients)] * len(gradients)
    else:
        norms = [norm(g) for g in gradients]
    guard = 1e-6 if rule.clip_guard else 0.0
    return [
        g * ops.cast(ops.minimum(rule.clip_norm / (size + guard), 1.0), g.dtype)
        for g, size in zip(gradients, norms, strict=True)
    ]
