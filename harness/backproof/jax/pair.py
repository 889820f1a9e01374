"""Run an optax transformation, and its reference in float64, on the cases of `check_optimizer`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from backproof.functions.noise import Errors, Noise
from backproof.interface.updater import Updater
from backproof.interface.walk import optimizer_steps, within
from backproof.jax.float64 import Interpreter, Value, is_real
from backproof.jax.function import Jax, in_float64
from backproof.jax.scripts import OPTIMIZER
from backproof.model.case import Case
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Gradient, Tensors
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import parse
from backproof.updates.framework import Yielded


class Stepper(Updater):
    """The transformation sees the weights under the user's names, by which it may mask them."""

    def __init__(self, case: Case, init: Any, update: Any) -> None:
        assert case.optimizer
        super().__init__(case.optimizer, case.optimizer_state())
        self.init, self.update = init, update
        self.held: tuple[Any, ...] = ()
        self.weights = _short(case.weights)

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        held = self.held or (self.init(self.weights),)
        self.weights, state = self.update(self.weights, *held, _short(gradients))
        self.held = (state,)
        return {name: {"weight": self.weights[parse(name).tensor]} for name in self.state}


class StepInterpreter(Interpreter):
    """Counters and other scalars stay out of the run's dtype, but their powers are float32's."""

    def step(self, program: Any, weights: Any, state: Any, gradients: Any) -> list[Any]:
        given = [Value(array, True) for array in jax.tree.leaves(weights)]
        given += [Value(a, bool(a.ndim) and is_real(a)) for a in jax.tree.leaves(state)]
        given += [Value(array, True) for array in jax.tree.leaves(gradients)]
        return [value.array for value in self._call(program, given)]

    def _apply(self, equation: Any, operands: list[Value]) -> list[Value]:
        if equation.primitive.name != "pow" or any(one.varies for one in operands):
            return super()._apply(equation, operands)
        base, exponent = (jnp.asarray(one.array, jnp.float64) for one in operands)
        return [Value(self.errors.constant(self.errors.constant(base) ** exponent), False)]


class JaxPair:
    mutable, script = False, OPTIMIZER

    def __init__(
        self, optimizer: Any, reference: Any, options: dict[str, Any], device: Any
    ) -> None:
        self.optimizer, self.reference, self.options = optimizer, reference, options
        self.version, self.device = Jax.version, Jax(device).device
        self.inexact, self.overwritten, self.half_state = "", list[str](), False
        self._update = jax.jit(lambda *arguments: _step(self._made(optimizer), *arguments))
        self._noisy_update = jax.jit(self._interpreted)
        self.place = self.device.platform

    def run(self, case: Case, dtype: str) -> Yielded:
        stepper = Stepper(case, self._initialiser(self.optimizer), self._update)
        x64 = dtype == "float64"
        yield from within(
            optimizer_steps(case, stepper),
            lambda: jax.enable_x64(x64),
            lambda: jax.default_device(self.device),
        )
        held = {str(leaf.dtype) for leaf in jax.tree.leaves(stepper.held)}
        self.half_state |= dtype not in HALF and not held.isdisjoint(HALF)

    def run_with_casts(self, case: Case) -> Yielded:
        return iter(())

    def run_reference(self, case: Case, noise: Noise | None) -> Yielded:
        def update(*arguments: Any) -> Any:
            return self._noisy_update(noise or Noise(), *arguments)

        stepper = Stepper(case, self._initialiser(self.reference), update)
        return within(optimizer_steps(case, stepper), in_float64)

    def _initialiser(self, function: Any) -> Any:
        return lambda weights: self._made(function).init(jax.device_put(weights))

    def _made(self, function: Any) -> Any:
        made = function(**self.options)
        if not (hasattr(made, "init") and hasattr(made, "update")):
            raise BackproofError(
                f"{function!r} returns {type(made).__name__}, not a transformation"
            )
        return made

    def _interpreted(self, noise: Noise, *arguments: Any) -> Any:
        made = self._made(self.reference)
        program, shapes = jax.make_jaxpr(lambda *a: _step(made, *a), return_shape=True)(*arguments)
        interpreter = StepInterpreter(Errors(noise, jnp, set()))
        found = interpreter.step(program, *arguments)
        if interpreter.rounded:
            self.inexact = f"the reference rounds its constant {interpreter.rounded}"
        return jax.tree.unflatten(jax.tree.structure(shapes), found)


def _step(transformation: Any, weights: Any, state: Any, gradients: Any) -> Any:
    updates, state = transformation.update(gradients, state, weights)
    return optax.apply_updates(weights, updates), state


def _short(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {parse(name).tensor: value for name, value in tensors.items()}
