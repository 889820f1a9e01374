"""Drive an optax transformation through a case: its state and master weights."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from backproof.backends.jax.compiler import EFFORTS
from backproof.backends.jax.optimizers import RULES, Choice, preparation
from backproof.interface.updater import Updater
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.ops.optimizers import Rule
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors


class OptaxUpdater(Updater):
    """A master copy is the parameter that optax updates, as in JAX's mixed-precision training."""

    def __init__(self, optimizer: Optimizer, state: dict[str, Tensors], effort: str) -> None:
        super().__init__(optimizer, state)
        self.update = _compiled_update(effort)
        self.rule = rule_of(optimizer)
        self.params = {name: parts.get("master", parts["weight"]) for name, parts in state.items()}
        smallest = max(float(jnp.finfo(value.dtype).tiny) for value in self.params.values())
        if getattr(self.rule, "epsilon", smallest) < smallest:
            raise Unsupported("optax refuses an epsilon below the dtype's smallest normal number")
        self.choice = _choose(optimizer.kind, self.rule, self.params, 0.0)
        self.held = self.choice.transformation.init(self.params)
        for slot in self.rule.slots():
            field = self.choice.fields[slot]
            given = {k: self._signed(slot, v[slot]) for k, v in state.items() if slot in v}
            values = optax.tree.get(self.held, field) | given
            self.held = optax.tree.set(self.held, **{field: values})
        if optax.tree.get(self.held, "count") is not None:
            self.held = optax.tree.set(self.held, count=np.int32(self.rule.initial_step))

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        cast = {}
        for name, gradient in gradients.items():
            # `lazy` is about the rows of a sparse gradient, and changes nothing for a dense one.
            if isinstance(gradient, SparseRows):
                if getattr(self.rule, "lazy", False):
                    raise Unsupported("optax has no lazy Adam")
                raise Unsupported("optax takes only dense gradients")
            cast[name] = gradient.astype(self.params[name].dtype)
        self.params, self.held, slots = self.update(
            self.optimizer.kind, self.rule, self.params, self.held, cast, learning_rate
        )
        for name, parts in self.state.items():
            value = self.params[name]
            parts["weight"] = value.astype(parts["weight"].dtype)
            if "master" in parts:
                parts["master"] = value
            parts |= {slot: self._signed(slot, np.asarray(v[name])) for slot, v in slots.items()}
        return self.state

    def _signed(self, slot: str, value: Array) -> Array:
        return -value if slot in self.choice.negated else value


def _choose(kind: str, rule: Rule, names: Iterable[str], learning_rate: Any) -> Choice:
    choice = RULES[kind](rule, learning_rate)
    chain = optax.chain(*preparation(rule, names), choice.transformation)
    return choice._replace(transformation=chain)


@cache
def _compiled_update(effort: str) -> Any:
    return jax.jit(_update, static_argnums=(0, 1), compiler_options=EFFORTS[effort])


# The rate is an argument, since it changes from step to step. The other hyperparameters stay
# Python numbers, as users give them: optax checks only those, and works on them in float64.
def _update(
    kind: str, rule: Rule, params: Tensors, held: Any, gradients: Tensors, learning_rate: Any
) -> Any:
    choice = _choose(kind, rule, params, learning_rate)
    updates, held = choice.transformation.update(gradients, held, params)
    slots = {slot: optax.tree.get(held, choice.fields[slot]) for slot in rule.slots()}
    return optax.apply_updates(params, updates), held, slots
