"""Activations and their derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.tensors.arrays import Array


class Activation(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]
    """The derivative, from the argument `z` and the value `y`."""


def activation(name: str, fp: Arithmetic) -> Activation:
    def hard_sigmoid(width: int) -> Activation:
        return Activation(
            lambda z: fp.round(np.clip(z / width + 0.5, 0, 1)),
            lambda z, y: np.maximum(fp.sign(width / 2 - abs(z)), 0) / width,
        )

    return {
        "linear": Activation(fp.round, lambda z, y: np.ones_like(z)),
        "tanh": Activation(fp.tanh, lambda z, y: 1 - y * y),
        "sigmoid": Activation(fp.sigmoid, lambda z, y: y * (1 - y)),
        "relu": Activation(
            lambda z: fp.round(np.maximum(z, 0)), lambda z, y: np.maximum(fp.sign(z), 0)
        ),
        "softsign": Activation(
            lambda z: fp.round(z / (1 + abs(z))), lambda z, y: 1 / (1 + abs(z)) ** 2
        ),
        "hard_sigmoid": hard_sigmoid(6),
        "hard_sigmoid_fifth": hard_sigmoid(5),
    }[name]
