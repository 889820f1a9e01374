"""Drive a user's optax transformation, of whose state we know only what probing has shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from msgspec.structs import asdict

from backproof.backends.jax.transformations import Choice
from backproof.backends.jax.updater import OptaxUpdater
from backproof.bases.backend import Slots, own_name, warm_up
from backproof.bases.constructor import Constructor
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.tensors.arrays import Gradient, Tensors, dense


@dataclass(frozen=True)
class Call:
    """Equal calls share a compiled update."""

    function: Callable[..., Any]
    rate: str
    arguments: tuple[tuple[str, Any], ...]

    def __call__(self, rule: object, learning_rate: Any) -> Choice:
        return Choice(self.function(**{self.rate: learning_rate}, **dict(self.arguments)), {})


class FunctionUpdater(OptaxUpdater):
    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        effort: str,
        constructor: Constructor,
        slots: Slots,
    ) -> None:
        assert constructor.rate
        rule, self.found = rule_of(optimizer), slots
        arguments = tuple(constructor.arguments(asdict(rule)).items())
        call = Call(constructor.function, constructor.rate, arguments)
        # The L2 term and the counting are the transformation's work.
        loop = Optimizer(optimizer.kind, optimizer.options | {"l2": 0.0, "initial_step": 0})
        held: dict[str, Tensors] = {
            k: {p: v[p] for p in v if p in ("weight", "master")} for k, v in state.items()
        }
        super().__init__(loop, held, effort, call)
        if count := warm_up(rule, state):
            self._resume(count, state)

    def _resume(self, count: int, state: dict[str, Tensors]) -> None:
        ones = {name: jnp.ones_like(value) for name, value in self.params.items()}
        for _ in range(count):
            _, self.held, _ = self.update(self.build, self.rule, self.params, self.held, ones, 0.0)
        slots = {own: slot for slot, own in (self.found or {}).items()}

        def given(path: Any, held: Any) -> Any:
            name, own = self._place(path)
            value = state.get(name, {}).get(slots.get(own, ""))
            return held if value is None else value.astype(held.dtype).reshape(held.shape)

        self.held = jax.tree.map_with_path(given, self.held)

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        summed = {k: dense(g) for k, g in gradients.items()}
        state = {k: dict(v) for k, v in super().step(summed, learning_rate).items()}
        slots = {own: slot for slot, own in (self.found or {}).items()}
        for path, value in jax.tree.leaves_with_path(self.held):
            name, own = self._place(path)
            if name and self.found is None and jnp.issubdtype(value.dtype, jnp.floating):
                state[name][own] = value
            elif name and own in slots:
                shape = self.rule.slot_shapes(self.params[name].shape).get(slots[own])
                state[name] |= {} if shape is None else {slots[own]: value.reshape(shape)}
        return state

    def _place(self, path: Any) -> tuple[str, str]:
        """The weight that a leaf of the state belongs to, if any, and the leaf's name.

        Positions are left out, since they move with what else is in the chain.
        """
        keys = [getattr(key, "name", getattr(key, "key", None)) for key in path]
        name = next((key for key in keys if key in self.params), "")
        own = (str(key) for key in keys if key not in (name, None, "inner_state"))
        return name, own_name("_".join(own))
