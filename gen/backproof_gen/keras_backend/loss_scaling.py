"""Keras's dynamic loss scaling, around any update."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from backproof.ops.optimizers import Rule
from backproof_gen.keras_backend.framework import Named, Tensor, keras, ops


class LossScaler:
    """`update` gets the unscaled gradients of each step that Keras does not skip."""

    def __init__(
        self, rule: Rule, variables: Mapping[str, Any], update: Callable[[Named], None]
    ) -> None:
        self.variables, self.update = variables, update
        self.given: Named = {}
        inner = SimpleNamespace(build=lambda _: None, apply=self._unscaled, variables=[])
        self.scaler = keras.optimizers.LossScaleOptimizer(
            inner, rule.loss_scale, rule.growth_interval
        )
        self.scaler.build(list(variables.values()))

    def step(self, gradients: Named) -> None:
        self.given = gradients
        # Compiled, JAX would run both branches of Keras's `cond`, and their assignments.
        on_jax = keras.backend.backend() == "jax"
        with import_module("jax").disable_jit() if on_jax else nullcontext():
            self.scaler.apply(list(gradients.values()), [self.variables[k] for k in gradients])

    def _unscaled(self, gradients: list[Tensor], trainable_variables: list[Any]) -> None:
        triples = zip(self.given, gradients, trainable_variables, strict=True)
        self.update({name: ops.cast(g, variable.dtype) for name, g, variable in triples})
