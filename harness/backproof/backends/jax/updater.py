"""Drive an optax transformation through a case: its state and master weights."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.dynamic_scale import DynamicScale

from backproof.backends.jax.compiler import EFFORTS
from backproof.backends.jax.optimizers import RULES, preparation
from backproof.backends.jax.transformations import Choice
from backproof.interface.updater import Updater
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.ops.optimizers import Rule
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Gradient, Shape, SparseRows, Tensors

Build: TypeAlias = Callable[[Any, Any], Choice]


class OptaxUpdater(Updater):
    """A master copy is the parameter that optax updates, as in JAX's mixed-precision training."""

    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        effort: str,
        build: Build | None = None,
    ) -> None:
        super().__init__(optimizer, state)
        self.build = build or RULES[optimizer.kind]
        self.update = _compiled_update(effort)
        self.rule = rule_of(optimizer)
        self.params = {name: parts.get("master", parts["weight"]) for name, parts in state.items()}
        smallest = max(float(jnp.finfo(value.dtype).tiny) for value in self.params.values())
        checked = optimizer.kind != "muon"  # Of our rules, only that one takes any epsilon.
        if checked and getattr(self.rule, "epsilon", smallest) < smallest:
            raise Unsupported("optax refuses an epsilon below the dtype's smallest normal number")
        self.choice = _choose(self.build, self.rule, self.params, 0.0)
        self.held = self.choice.transformation.init(self.params)
        given: dict[str, Tensors] = {}
        for name, parts in state.items():
            for slot, field in _fields(self.choice, self.rule, parts["weight"].shape).items():
                if slot in parts:
                    given.setdefault(field, {})[name] = self._signed(slot, parts[slot])
        for field, values in given.items():
            values = optax.tree.get(self.held, field) | values
            self.held = optax.tree.set(self.held, **{field: values})
        if optax.tree.get_all_with_path(self.held, "count"):
            self.held = optax.tree.set(self.held, count=np.int32(self.rule.initial_step))
        # Flax doubles the scale one update later than its `growth_interval`.
        self.scaler = DynamicScale(
            growth_interval=self.rule.growth_interval - 1, scale=self.rule.loss_scale or 1.0
        )

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        cast = {}
        for name, gradient in gradients.items():
            # `lazy` is about the rows of a sparse gradient, and changes nothing for a dense one.
            if isinstance(gradient, SparseRows):
                if getattr(self.rule, "lazy", False):
                    raise Unsupported("optax has no lazy Adam")
                raise Unsupported("optax takes only dense gradients")
            cast[name] = gradient.astype(self.params[name].dtype)
        if self.rule.counts_by_weight and len(cast) < len(self.params):
            raise Unsupported("optax has one step count for all weights")
        if self.rule.loss_scale:
            cast = {name: g / float(self.scaler.scale) for name, g in cast.items()}
            cast = {name: g.astype(self.params[name].dtype) for name, g in cast.items()}
        self.params, self.held, slots = self.update(
            self.build, self.rule, self.params, self.held, cast, learning_rate
        )
        if self.rule.loss_scale:
            # Flax adjusts its scale only as it differentiates, so it gets a slope to look at.
            slope = 0.0 if self.held.last_finite else np.inf
            self.scaler = self.scaler.value_and_grad(lambda x: x * slope)(0.0).dynamic_scale
        for name, parts in self.state.items():
            value = self.params[name]
            parts["weight"] = value.astype(parts["weight"].dtype)
            if "master" in parts:
                parts["master"] = value
            parts |= {slot: self._signed(slot, np.asarray(v)) for slot, v in slots[name].items()}
        return self.state

    def _signed(self, slot: str, value: Array) -> Array:
        return -value if slot in self.choice.negated else value


def _choose(build: Build, rule: Rule, names: Iterable[str], learning_rate: Any) -> Choice:
    choice = build(rule, learning_rate)
    chain = optax.chain(*preparation(rule, names), choice.transformation)
    if rule.loss_scale:
        chain = optax.apply_if_finite(chain, max_consecutive_errors=2**31 - 1)
    return choice._replace(transformation=chain)


def _fields(choice: Choice, rule: Rule, weight: Shape) -> dict[str, str]:
    fields = choice.fields_for(weight)
    return {slot: fields[slot] for slot in rule.slot_shapes(weight) if slot in fields}


@cache
def _compiled_update(effort: str) -> Any:
    return jax.jit(_update, static_argnums=(0, 1), compiler_options=EFFORTS[effort])


# The rate is an argument, since it changes from step to step. The other hyperparameters stay
# Python numbers, as users give them: optax checks only those, and works on them in float64.
def _update(
    build: Build, rule: Rule, params: Tensors, held: Any, gradients: Tensors, learning_rate: Any
) -> Any:
    choice = _choose(build, rule, params, learning_rate)
    absent = {name: jnp.zeros_like(w) for name, w in params.items() if name not in gradients}
    updates, new = choice.transformation.update(gradients | absent, held, params)

    def kept(path: Any, before: Any, after: Any) -> Any:
        """optax steps every weight, so those without a gradient are put back, with their state."""
        return before if any(getattr(key, "key", None) in absent for key in path) else after

    params, held = jax.tree.map_with_path(
        kept, (params, held), (optax.apply_updates(params, updates), new)
    )
    fields = {name: _fields(choice, rule, w.shape) for name, w in params.items()}
    trees = {field for each in fields.values() for field in each.values()}
    found = {field: optax.tree.get(held, field) for field in trees}
    slots = {k: {slot: found[field][k] for slot, field in v.items()} for k, v in fields.items()}
    return params, held, slots
