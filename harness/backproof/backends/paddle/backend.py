"""The Paddle backends and their tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from backproof.backends.paddle import (
    attention,
    convolution,
    dense,
    losses,
    recurrent,
    vocabulary,
    weightless,
)
from backproof.backends.paddle.dynamic import DynamicLayer, DynamicUpdater
from backproof.backends.paddle.merged import MergedUpdater
from backproof.backends.paddle.module import Module
from backproof.backends.paddle.static import StaticLayer, StaticUpdater
from backproof.interface.op_backend import Layer, Loss, OpBackend
from backproof.interface.tables import entry
from backproof.interface.updater import Updater
from backproof.model.case import Case
from backproof.model.features import ARRAY_FEATURES
from backproof.model.options import rule_of
from backproof.model.spec import Node, Optimizer
from backproof.ops.optimizers import SGD
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors

MODULES: Mapping[str, type[Module[Any]]] = {
    "rnn": recurrent.RNN,
    "lstm": recurrent.LSTM,
    "gru": recurrent.GRU,
    "dense": dense.Dense,
    "weightnorm_dense": dense.WeightNormDense,
    "conv": convolution.Conv,
    "conv_transpose": convolution.ConvTranspose,
    "row_conv": convolution.RowConv,
    "embedding": vocabulary.Embedding,
    "hsigmoid": vocabulary.HSigmoid,
    "attention": attention.Attention,
    "biaffine": attention.Biaffine,
    "dropout": weightless.Dropout,
    "positional_encoding": weightless.PositionalEncoding,
    "add": weightless.Add,
    "concat": weightless.Concat,
    "reshape": weightless.Reshape,
}


class PaddleBackend(OpBackend):
    version = f"PaddlePaddle {paddle.__version__}"
    dtypes = ("float32", "float64")
    supported_features = ARRAY_FEATURES
    layer: type[DynamicLayer | StaticLayer] = DynamicLayer
    updater: type[Updater] = DynamicUpdater

    def make_layer(self, node: Node, dtype: str) -> Layer:
        return self.layer(node, dtype, entry(MODULES, node.op, "op"))

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return self.updater(optimizer, state)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        entry(losses.LOSSES, kind, "loss")
        layer = self.layer(Node("loss", kind), dtype, losses.Loss)

        def loss(y: Array, label: Array) -> tuple[Array, Array]:
            value = layer.forward({"y": y, "label": label}, {}, True)["loss"]
            return value, layer.backward({"loss": np.ones_like(value)})["y"]

        return loss


class StaticBackend(PaddleBackend):
    layer = StaticLayer
    updater = StaticUpdater


class MergedBackend(PaddleBackend):
    updater = MergedUpdater

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        # A pass that never reached the kernel would say nothing about it.
        rule = case.optimizer and rule_of(case.optimizer)
        if not (isinstance(rule, SGD) and rule.momentum):
            raise Unsupported("the merged_momentum kernel does only momentum updates")
        return super().run(case, dtype)
