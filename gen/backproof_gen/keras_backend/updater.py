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
from backproof_gen.keras_backend.loss_scaling import LossScaler
from backproof_gen.keras_backend.optimizers import CHOICES


class KerasUpdater:
    """`state` is that of `Case.optimizer_state`. A master is the variable that Keras updates."""

    def __init__(self, optimizer: Optimizer, state: Mapping[str, Tensors]) -> None:
        rule: Rule = rule_of(optimizer)
        self.rule = rule
        make, names, lists = entry(CHOICES, optimizer.kind, "optimizer")(rule)
        self.variables = {}
        for number, (name, parts) in enumerate(state.items()):
            value = parts.get("master", parts["weight"])
            self.variables[name] = keras.Variable(value, dtype=value.dtype.name, name=f"w{number}")
        self.rounded = {k: v["weight"].dtype.name for k, v in state.items() if "master" in v}

        # Keras's clipping has no guard, would follow the L2 term, and takes a global norm
        # only over one dtype and one call.
        mixed = len({variable.dtype for variable in self.variables.values()}) > 1
        apart = (mixed or rule.counts_by_weight) and rule.clip_scope == "global"
        self.keras_clips = not (rule.clip_guard or rule.l2 or apart)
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
        for number, (name, variable) in enumerate(self.variables.items()):
            for slot in rule.slot_shapes(tuple(variable.shape)):
                if slot in lists:
                    found = getattr(self.optimizer, lists[slot])[number]
                else:
                    found = held[f"{variable.name}_{names.get(slot, slot)}"]
                if slot in state[name]:
                    found.assign(state[name][slot])
                self.slots[state_name(name, slot)] = found
        self.counts = dict.fromkeys(self.variables, rule.initial_step)
        self.scaler = LossScaler(rule, self.variables, self._update) if rule.loss_scale else None

    def step(self, gradients: Mapping[str, Tensor], learning_rate: float) -> Named:
        """Update the weights, and return them with their masters and slots, by full name."""
        self.rate.assign(np.array(learning_rate, np.float64))
        cast = {
            k: ops.cast(gradients[k], v.dtype) for k, v in self.variables.items() if k in gradients
        }
        (self.scaler.step if self.scaler else self._update)(cast)
        state = {name: _snapshot(slot) for name, slot in self.slots.items()}
        for name, variable in self.variables.items():
            state[name] = value = _snapshot(variable)
            if name in self.rounded:
                state[state_name(name, "master")] = value
                state[name] = ops.cast(value, self.rounded[name])
        return state

    def _update(self, gradients: Named) -> None:
        saved = self._to_restore(gradients)
        prepared = self._prepare(gradients)
        if self.rule.counts_by_weight:  # Keras has one count, so each weight takes a turn with it.
            for name, g in prepared.items():
                self.optimizer.iterations.assign(self.counts[name])
                self.optimizer.apply([g], [self.variables[name]])
                self.counts[name] += 1
        else:
            self.optimizer.apply(list(prepared.values()), [self.variables[k] for k in prepared])
        for variable, listed, before in saved:
            variable.assign(ops.where(listed, variable.value, before))

    def _to_restore(self, gradients: Mapping[str, Tensor]) -> list[tuple[Any, Tensor, Tensor]]:
        """Keras has no lazy Adam, so the rows that it would leave alone are put back afterwards.

        Returns each variable that has such rows, a mask of its listed rows, and its value.
        """
        if not (isinstance(self.rule, Adam) and self.rule.lazy):
            return []
        saved = []
        for name, gradient in gradients.items():
            if (rows := engine.rows(gradient)) is not None:
                weight = self.variables[name]
                listed = ops.isin(ops.arange(weight.shape[0], dtype=rows.dtype), rows)
                listed = ops.reshape(listed, (-1,) + (1,) * (weight.ndim - 1))
                slots = [self.slots[state_name(name, slot)] for slot in self.rule.slots()]
                saved += [(held, listed, _snapshot(held)) for held in (weight, *slots)]
        return saved

    def _prepare(self, gradients: Mapping[str, Tensor]) -> Named:
        """Do what comes before Keras's part of the update."""
        rule = self.rule
        prepared = []
        for g in gradients.values():
            # Keras squares and clips each listed row by itself, which is wrong if one is repeated.
            composed = isinstance(self.optimizer, Composed)
            g = engine.dense(g) if composed else engine.sum_duplicates(g)
            prepared.append(g if rule.rescale == 1 else ops.multiply(g, rule.rescale))
        if not self.keras_clips:
            prepared = _clip(rule, [engine.dense(g) for g in prepared])
        if rule.l2:
            pairs = zip(prepared, gradients, strict=True)
            prepared = [g + rule.l2 * self.variables[name].value for g, name in pairs]
        return dict(zip(gradients, prepared, strict=True))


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
