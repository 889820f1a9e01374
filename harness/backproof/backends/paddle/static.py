"""Build modules and optimizers into static programs, and run those with an Executor."""

import itertools
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import paddle

from backproof.backends.paddle.modes import mode
from backproof.backends.paddle.module import Module, Values
from backproof.backends.paddle.optimizers import PaddleUpdater, require_table
from backproof.interface.op_backend import Layer
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors


class Program:
    """A main program with a scope of its own, so that cases share no variables."""

    def __init__(self, dtype: str, old_ir: bool = False) -> None:
        self.mode = partial(mode, dtype, static=True, old_ir=old_ir)
        self.place = paddle.CPUPlace()
        self.scope = paddle.static.Scope()
        with self.mode():
            self.main = paddle.static.Program()
            self.executor = paddle.static.Executor(self.place)

    @contextmanager
    def building(self) -> Iterator[None]:
        # Paddle stores a Python stack with each op, which is half the cost of building.
        with self.mode(), patch.object(sys, "tracebacklimit", 0, create=True):
            startup = paddle.static.Program()
            with paddle.static.program_guard(self.main, startup):
                yield
        self.execute(startup, {}, [])

    def write(self, variable: Any, value: Array) -> None:
        self.scope.find_var(variable.name).get_tensor().set(value, self.place)

    def read(self, variable: Any) -> Array:
        return np.array(self.scope.find_var(variable.name).get_tensor())

    def run(self, feed: Tensors, fetch: Sequence[Any]) -> list[Array]:
        return self.execute(self.main, feed, fetch)

    def execute(self, program: Any, feed: Tensors, fetch: Sequence[Any]) -> list[Array]:
        # Otherwise each program starts a pool of threads.
        serial = paddle.base.framework.flag_guard("FLAGS_enable_pir_in_executor_trace_run", True)
        with self.mode(), serial, paddle.static.scope_guard(self.scope):
            return list(self.executor.run(program, feed, list(fetch)))


def _declare(arrays: Tensors) -> Values:
    return {name: paddle.static.data(name, a.shape, a.dtype.name) for name, a in arrays.items()}


def _seeds(upstream: Tensors) -> Tensors:
    return {f"upstream_{name}": value for name, value in upstream.items()}


class LayerProgram(Program):
    """A module's forward pass for fixed shapes and, given upstream gradients, its backward pass."""

    def __init__(self, layer: "StaticLayer", upstream: Tensors) -> None:
        super().__init__(layer.dtype, layer.kind.old_ir)
        with self.building():
            self.module = layer.kind(layer.node, {k: v.shape for k, v in layer.weights.items()})
            self.parameters = self.module.parameters(layer.training)
            given = _declare(layer.inputs)
            self.leaves = {name: given[name] for name in self.module.differentiable(layer.inputs)}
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

    def __init__(self, node: Node, dtype: str, kind: type[Module[Any]]) -> None:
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


def _feed(gradients: Sequence[Gradient]) -> Tensors:
    feed: Tensors = {}
    for number, gradient in enumerate(gradients):
        if isinstance(gradient, SparseRows):
            feed |= {f"rows_{number}": gradient.rows, f"gradient_{number}": gradient.values}
        else:
            feed[f"gradient_{number}"] = gradient
    return feed


def _declare_gradient(number: int, parameter: Any, gradient: Gradient) -> Any:
    if not isinstance(gradient, SparseRows):
        return paddle.static.data(f"gradient_{number}", gradient.shape, parameter.dtype)
    require_table(gradient)
    rows = paddle.static.data(f"rows_{number}", [-1], "int64")
    values = paddle.static.data(f"gradient_{number}", [-1, *gradient.shape[1:]], parameter.dtype)
    found = paddle.nn.functional.embedding(rows, parameter, sparse=True)
    return paddle.static.gradients([found], [parameter], [values])[0]


class StaticUpdater(PaddleUpdater):
    def __init__(self, optimizer: Optimizer, state: dict[str, Tensors]) -> None:
        super().__init__(optimizer, state)
        if self.rule.clip_guard:
            raise Unsupported("Paddle's clip_grad_norm_ runs only in dynamic mode")
        # A scheduler is the only way to change the rate of a static program.
        self.learning_rate = 0.0
        self.schedule = paddle.optimizer.lr.LambdaDecay(1.0, lambda _: self.learning_rate)
        self.program = Program(self.dtype)
        self.variables: dict[str, Values] = {}

    def build(self, gradients: Sequence[Gradient]) -> None:
        """Waits for the first step, which shows which gradients are sparse."""
        with self.program.building():
            parameters = [paddle.create_parameter(g.shape, self.dtype) for g in gradients]
            inputs = list(map(_declare_gradient, itertools.count(), parameters, gradients))
            built = self.recipe.build(parameters, self.schedule)
            built.apply_gradients(list(zip(parameters, inputs, strict=True)))
            initial = []
            for (name, parts), parameter in zip(self.state.items(), parameters, strict=True):
                slots = self.recipe.accumulators(built, parameter)
                self.variables[name] = {"weight": parameter} | slots
                initial += [
                    (parameter, parts["weight"]),
                    *self.recipe.checkpoint(built, parameter, parts),
                ]
        for variable, value in initial:
            self.program.write(variable, value)

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        ordered = [gradients[name] for name in self.state]
        if not self.variables:
            self.build(ordered)
        self.learning_rate = learning_rate
        self.schedule.step()
        self.program.run(_feed(ordered), [])
        return {
            name: {part: self.program.read(variable) for part, variable in parts.items()}
            for name, parts in self.variables.items()
        }
