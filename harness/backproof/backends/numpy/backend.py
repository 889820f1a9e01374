"""The NumPy backend's tables."""

from collections.abc import Callable, Mapping

import numpy as np

from backproof.arrays import Array, Tensors
from backproof.backends.graph import Layer, Loss, OpBackend, Updater, entry
from backproof.backends.numpy import dense, losses, optimizers, recurrent
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import NumpyLayer, Stored
from backproof.model.spec import Node, Optimizer


class NumpyBackend(OpBackend):
    version = f"NumPy {np.__version__}"
    arithmetic: Callable[[str], Arithmetic] = Arithmetic

    ops: Mapping[str, type[NumpyLayer]] = {
        "rnn": recurrent.RNN,
        "lstm": recurrent.LSTM,
        "gru": recurrent.GRU,
        "dense": dense.Dense,
    }
    optimizers = {
        "sgd": optimizers.SGD,
        "adam": optimizers.Adam,
        "adamax": optimizers.Adamax,
        "nadam": optimizers.Nadam,
        "lamb": optimizers.Lamb,
        "lion": optimizers.Lion,
        "rmsprop": optimizers.RMSprop,
        "adagrad": optimizers.Adagrad,
        "adadelta": optimizers.Adadelta,
    }
    losses = {
        "mse": losses.mse,
        "sigmoid_cross_entropy": losses.sigmoid_cross_entropy,
        "softmax_cross_entropy": losses.softmax_cross_entropy,
    }

    def make_layer(self, node: Node, dtype: str) -> Layer:
        return Stored(entry(self.ops, node.op, "op")(node, self.arithmetic(dtype)))

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        rule = entry(self.optimizers, optimizer.kind, "optimizer")
        return rule(optimizer, state, self.arithmetic)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        loss, m = entry(self.losses, kind, "loss"), self.arithmetic(dtype)

        def stored(y: Array, label: Array) -> tuple[Array, Array]:
            value, dy = loss(m.load(y), m.load(label), m)
            return m.store(value), m.store(dy)

        return stored
