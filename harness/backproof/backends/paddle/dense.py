"""`paddle.nn.Linear`, and the activations that can follow it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import paddle
from paddle.nn import functional

from backproof.backends.paddle.module import Module, Values
from backproof.ops import dense
from backproof.tensors.arrays import Shape

ACTIVATIONS: Mapping[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "tanh": functional.tanh,
    "sigmoid": functional.sigmoid,
    "relu": functional.relu,
    "softsign": functional.softsign,
    "hard_sigmoid": partial(functional.hardsigmoid, slope=1 / 6),
    "hard_sigmoid_fifth": partial(functional.hardsigmoid, slope=1 / 5),
}


class Dense(Module[dense.Dense]):
    def build(self, weights: Mapping[str, Shape]) -> None:
        self.linear = paddle.nn.Linear(
            *weights["kernel"], bias_attr=None if self.op.bias else False
        )
        self.weights = {"kernel": self.linear.weight, "bias": self.linear.bias}

    def __call__(self, inputs: Values, training: bool) -> Values:
        return {"y": ACTIVATIONS[self.op.activation](self.linear(inputs["x"]))}


class WeightNormDense(Dense):
    def build(self, weights: Mapping[str, Shape]) -> None:
        super().build({"kernel": weights["direction"]})
        linear = paddle.nn.utils.weight_norm(self.linear, dim=1)
        self.weights = {"direction": linear.weight_v, "gain": linear.weight_g, "bias": linear.bias}
