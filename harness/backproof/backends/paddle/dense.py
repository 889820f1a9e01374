"""`paddle.nn.Linear`, and the activations that can follow it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import paddle
from paddle.nn import functional

from backproof.arrays import Array, Shape, Tensors
from backproof.backends.paddle.module import Module, Values
from backproof.model.spec import Node

ACTIVATIONS: Mapping[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "tanh": functional.tanh,
    "sigmoid": functional.sigmoid,
    "relu": functional.relu,
    "softsign": functional.softsign,
    "hard_sigmoid": partial(functional.hardsigmoid, slope=1 / 6),
    "hard_sigmoid_fifth": partial(functional.hardsigmoid, slope=1 / 5),
}


class Dense(Module):
    def __init__(self, node: Node, weights: Mapping[str, Shape]) -> None:
        super().__init__(node, weights)
        self.names = ("kernel", "bias") if self.options["bias"] else ("kernel",)
        self.linear = paddle.nn.Linear(
            *weights["kernel"], bias_attr=None if self.options["bias"] else False
        )

    def __call__(self, inputs: Values, training: bool) -> Values:
        return {"y": ACTIVATIONS[self.options["activation"]](self.linear(inputs["x"]))}

    def parameters(self, training: bool) -> list[Any]:
        return list(self.linear.parameters())

    def to_paddle(self, weights: Tensors) -> list[Array]:
        return [weights[name] for name in self.names]

    def from_paddle(self, gradients: Sequence[Array]) -> Tensors:
        return dict(zip(self.names, gradients, strict=True))
