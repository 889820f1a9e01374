"""Run modules and optimizers eagerly."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from backproof.backends.paddle.modes import mode
from backproof.backends.paddle.module import Module
from backproof.backends.paddle.optimizers import PaddleUpdater, require_table
from backproof.interface.op_backend import Layer
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors


def _tensor(array: Array) -> Any:
    """Unlike `to_tensor`, DLPack keeps the strides. An empty array has none to keep, and
    DLPack would leave it without the storage that the optimizers check for."""
    return paddle.from_dlpack(array) if array.size else paddle.to_tensor(array)


def _gradient(leaf: Any) -> Any:
    if leaf.grad is None:  # The upstream gradients do not reach it.
        return np.zeros_like(leaf.numpy())
    if leaf.grad.is_selected_rows():
        selected = leaf.grad.get_selected_rows()
        rows = np.array(selected.rows(), np.int64)
        return SparseRows(rows, np.array(selected.get_tensor()), tuple(leaf.shape))
    return leaf.grad.numpy()


def _set_gradient(parameter: Any, gradient: Gradient) -> None:
    if isinstance(gradient, SparseRows):
        require_table(gradient)
        parameter.clear_gradient(set_to_zero=False)
        rows = paddle.nn.functional.embedding(_tensor(gradient.rows), parameter, sparse=True)
        rows.backward(_tensor(gradient.values))
    else:
        parameter.grad = _tensor(gradient)


class DynamicLayer(Layer):
    def __init__(self, node: Node, dtype: str, kind: type[Module[Any]]) -> None:
        super().__init__(node, dtype)
        self.kind = kind
        self.module: Module[Any] | None = None

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        with mode(self.dtype, static=False):
            if self.module is None:
                self.module = self.kind(self.node, {k: v.shape for k, v in weights.items()})
            self.parameters = self.module.parameters(training)
            values = self.module.to_paddle(weights)
            for parameter, value in zip(self.parameters, values, strict=True):
                parameter.set_value(value)
                parameter.clear_gradient(set_to_zero=False)
            given = {name: _tensor(value) for name, value in inputs.items()}
            self.leaves = {name: given[name] for name in self.module.differentiable(inputs)}
            for leaf in self.leaves.values():
                leaf.stop_gradient = False
            with paddle.set_grad_enabled(training):
                self.outputs = self.module(given, training)
            return {name: value.numpy() for name, value in self.outputs.items()}

    def backward(self, upstream: Tensors) -> Tensors:
        assert self.module is not None
        with mode(self.dtype, static=False):
            if upstream:
                paddle.autograd.backward(
                    [self.outputs[name] for name in upstream], list(map(_tensor, upstream.values()))
                )
            weights = self.module.from_paddle(list(map(_gradient, self.parameters)))
            return weights | {name: _gradient(leaf) for name, leaf in self.leaves.items()}


class DynamicUpdater(PaddleUpdater):
    def __init__(self, optimizer: Optimizer, state: dict[str, Tensors]) -> None:
        super().__init__(optimizer, state)
        with mode(self.dtype, static=False):
            self.parameters = {
                name: paddle.base.framework.EagerParamBase.from_tensor(_tensor(parts["weight"]))
                for name, parts in state.items()
            }
            self.built = self.build(list(self.parameters.values()))
            for name, parameter in self.parameters.items():
                for target, value in self.recipe.checkpoint(self.built, parameter, state[name]):
                    target.set_value(value)

    def build(self, parameters: list[Any]) -> Any:
        built = self.recipe.build(parameters, 0.0)
        # Paddle would make them in the first step, too late to give them values.
        block = paddle.base.framework.default_main_program().global_block()
        built._create_accumulators(block, parameters)
        return built

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        sparse = any(isinstance(gradient, SparseRows) for gradient in gradients.values())
        if sparse and not self.recipe.takes_sparse:
            raise Unsupported("Paddle's kernel for this optimizer takes only dense gradients")
        with mode(self.dtype, static=False):
            for name, parameter in self.parameters.items():
                _set_gradient(parameter, gradients[name])
            if self.rule.clip_guard:
                self.clip_with_guard()
            self.built.set_lr(learning_rate)
            self.apply()
            return {name: self.read(parameter) for name, parameter in self.parameters.items()}

    def clip_with_guard(self) -> None:
        parameters = list(self.parameters.values())
        for group in [parameters] if self.rule.clip_scope == "global" else parameters:
            paddle.nn.utils.clip_grad_norm_(group, self.rule.clip_norm)

    def apply(self) -> None:
        self.built.step()

    def read(self, parameter: Any) -> Tensors:
        parts = {"weight": parameter, **self.recipe.accumulators(self.built, parameter)}
        return {name: value.numpy() for name, value in parts.items()}
