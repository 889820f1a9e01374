"""Build modules and optimizers into static programs, and run those with an Executor."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from backproof.arrays import Array, Gradient, Tensors, dense
from backproof.backends.graph import Layer, Updater
from backproof.backends.paddle.modes import mode
from backproof.backends.paddle.module import Module, Values
from backproof.backends.paddle.optimizers import recipe_for
from backproof.errors import Unsupported
from backproof.model.spec import Node, Optimizer


class Program:
    """A main program with a scope of its own, so that cases share no variables."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.place = paddle.CPUPlace()
        self.scope = paddle.static.Scope()
        with mode(dtype, static=True):
            self.main = paddle.static.Program()
            self.executor = paddle.static.Executor(self.place)

    @contextmanager
    def building(self) -> Iterator[None]:
        with mode(self.dtype, static=True):
            startup = paddle.static.Program()
            with paddle.static.program_guard(self.main, startup):
                yield
            with paddle.static.scope_guard(self.scope):
                self.executor.run(startup)

    def write(self, variable: Any, value: Array) -> None:
        self.scope.find_var(variable.name).get_tensor().set(value, self.place)

    def read(self, variable: Any) -> Array:
        return np.array(self.scope.find_var(variable.name).get_tensor())

    def run(self, feed: Tensors, fetch: Sequence[Any]) -> list[Array]:
        with mode(self.dtype, static=True), paddle.static.scope_guard(self.scope):
            return list(self.executor.run(self.main, feed, list(fetch)))


def _declare(arrays: Tensors) -> Values:
    return {name: paddle.static.data(name, a.shape, a.dtype.name) for name, a in arrays.items()}


def _seeds(upstream: Tensors) -> Tensors:
    return {f"upstream_{name}": value for name, value in upstream.items()}


class LayerProgram(Program):
    """A module's forward pass for fixed shapes and, given upstream gradients, its backward pass."""

    def __init__(self, layer: "StaticLayer", upstream: Tensors) -> None:
        super().__init__(layer.dtype)
        with self.building():
            self.module = layer.kind(layer.node, {k: v.shape for k, v in layer.weights.items()})
            self.parameters = self.module.parameters(layer.training)
            given = _declare(layer.inputs)
            self.leaves = {k: v for k, v in given.items() if k not in self.module.constants}
            for leaf in self.leaves.values():
                leaf.stop_gradient = False
            self.outputs = self.module(given, layer.training)
            if upstream:
                self.gradients = paddle.static.gradients(
                    [self.outputs[name] for name in upstream],
                    [*self.leaves.values(), *self.parameters],
                    list(_declare(_seeds(upstream)).values()),
                )

    def load(self, weights: Tensors) -> None:
        for parameter, value in zip(self.parameters, self.module.to_paddle(weights), strict=True):
            self.write(parameter, value)


class StaticLayer(Layer):
    """The backward program repeats the forward pass: a run keeps no activations for the next."""

    def __init__(self, node: Node, dtype: str, kind: type[Module]) -> None:
        super().__init__(node, dtype)
        self.kind = kind
        self.programs: dict[Hashable, LayerProgram] = {}

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.inputs, self.weights, self.training = inputs, weights, training
        program = self.program({})
        values = program.run(inputs, list(program.outputs.values()))
        return dict(zip(program.outputs, values, strict=True))

    def backward(self, upstream: Tensors) -> Tensors:
        program = self.program(upstream)
        values = program.run(self.inputs | _seeds(upstream), program.gradients)
        count = len(program.leaves)
        inputs = dict(zip(program.leaves, values[:count], strict=True))
        return inputs | program.module.from_paddle(values[count:])

    def program(self, upstream: Tensors) -> LayerProgram:
        shapes = tuple((name, value.shape) for name, value in self.inputs.items())
        key = (self.training, shapes, tuple(upstream))
        if key not in self.programs:
            self.programs[key] = LayerProgram(self, upstream)
        self.programs[key].load(self.weights)
        return self.programs[key]


class StaticUpdater(Updater):
    def __init__(self, optimizer: Optimizer, state: dict[str, Tensors]) -> None:
        super().__init__(optimizer, state)
        weights = [parts["weight"] for parts in state.values()]
        recipe = recipe_for(optimizer, weights[0].dtype.name)
        if optimizer.options["clip_guard"]:
            raise Unsupported("Paddle's clip_grad_norm_ runs only in dynamic mode")
        # A scheduler is the only way to change the rate of a static program.
        self.learning_rate = 0.0
        self.schedule = paddle.optimizer.lr.LambdaDecay(1.0, lambda _: self.learning_rate)
        self.program = Program(weights[0].dtype.name)
        with self.program.building():
            parameters = [paddle.create_parameter(w.shape, w.dtype.name) for w in weights]
            gradients = _declare(self.feed(weights)).values()
            built = recipe.build(parameters, self.schedule)
            built.apply_gradients(list(zip(parameters, gradients, strict=True)))
            self.variables: dict[str, Values] = {}
            initial = []
            for (name, parts), parameter in zip(state.items(), parameters, strict=True):
                self.variables[name] = {"weight": parameter} | recipe.accumulators(built, parameter)
                initial += [
                    (parameter, parts["weight"]),
                    *recipe.checkpoint(built, parameter, parts),
                ]
        for variable, value in initial:
            self.program.write(variable, value)

    @staticmethod
    def feed(gradients: Sequence[Array]) -> Tensors:
        return {f"gradient_{number}": value for number, value in enumerate(gradients)}

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        self.learning_rate = learning_rate
        self.schedule.step()
        self.program.run(self.feed([dense(gradients[name]) for name in self.variables]), [])
        return {
            name: {part: self.program.read(variable) for part, variable in parts.items()}
            for name, parts in self.variables.items()
        }
