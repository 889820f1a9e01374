"""The NumPy backend's tables."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from backproof.backends.numpy import (
    activations,
    attention,
    convolution,
    cross_entropy,
    dense,
    elementwise,
    losses,
    matrix_optimizers,
    moe,
    normalization,
    optimizers,
    pointwise_losses,
    pool,
    recurrent,
    resize,
    rope,
    scan,
    sharding,
    transformer_sharding,
    vocabulary,
    weightless,
)
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import NumpyLayer, Stored
from backproof.backends.numpy.mesh import Mesh
from backproof.interface.op_backend import Layer, Loss, OpBackend
from backproof.interface.tables import entry
from backproof.interface.updater import Updater
from backproof.interface.walk import within
from backproof.model.case import Case
from backproof.model.options import op_of, rule_of
from backproof.model.placement import placed
from backproof.model.spec import Node, Optimizer
from backproof.ops.declaration import O
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import with_role


class NumpyBackend(OpBackend):
    version = f"NumPy {np.__version__}"
    supported_features = ("*",)
    arithmetic: Callable[[str], Arithmetic] = Arithmetic

    ops: Mapping[str, type[NumpyLayer[Any]]] = {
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
        "layer_norm": normalization.LayerNorm,
        "rms_norm": normalization.RMSNorm,
        "group_norm": normalization.GroupNorm,
        "batch_norm": normalization.BatchNorm,
        "pool": pool.Pool,
        "resize": resize.Resize,
        "activation": activations.Activate,
        "softmax": activations.Softmax,
        "glu": activations.GLU,
        "unary": elementwise.Unary,
        "binary": elementwise.Binary,
        "matmul": elementwise.Matmul,
        "reduce": elementwise.Reduce,
        "slice": elementwise.Slice,
        "transpose": elementwise.Transpose,
        "cross_entropy": cross_entropy.CrossEntropy,
        "linear_cross_entropy": cross_entropy.LinearCrossEntropy,
        "binary_cross_entropy": pointwise_losses.BinaryCrossEntropy,
        "kl_divergence": pointwise_losses.KLDivergence,
        "regression_loss": pointwise_losses.RegressionLoss,
        "rope": rope.Rope,
        "moe": moe.MoE,
        "selective_scan": scan.SelectiveScan,
        "gated_linear_attention": scan.GatedLinearAttention,
    }
    # On a mesh, any other op gathers its operands.
    parallel: Mapping[str, Callable[[NumpyLayer[Any], Mesh], NumpyLayer[Any]]] = {
        "rnn": sharding.DataParallel,
        "lstm": sharding.DataParallel,
        "gru": sharding.DataParallel,
        "dense": sharding.ParallelDense,
        "embedding": sharding.ParallelEmbedding,
        "layer_norm": transformer_sharding.ParallelNorm,
        "rms_norm": transformer_sharding.ParallelNorm,
        "add": transformer_sharding.ParallelElements,
        "glu": transformer_sharding.ParallelElements,
        "rope": transformer_sharding.ParallelHeads,
        "attention": transformer_sharding.ParallelHeads,
        "cross_entropy": transformer_sharding.ParallelCrossEntropy,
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
        "muon": matrix_optimizers.Muon,
        "adafactor": matrix_optimizers.Adafactor,
    }
    losses = {
        "mse": losses.mse,
        "sigmoid_cross_entropy": losses.sigmoid_cross_entropy,
        "softmax_cross_entropy": losses.softmax_cross_entropy,
    }

    mesh: Mesh | None = None

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if not case.mesh:
            # A step that overflows, for a loss scaler to skip, gives NaN without a warning.
            scaled = case.optimizer and rule_of(case.optimizer).loss_scale
            quiet = [partial(np.errstate, invalid="ignore")] if scaled else []
            yield from within(super().run(case, dtype), *quiet)
            return
        on_mesh = copy(self)
        on_mesh.mesh = mesh = Mesh(case)
        steps = on_mesh.run(replace(case, mesh={}, placements={}), dtype)
        for step, tensors in zip(case.steps, steps, strict=True):
            yield dict(tensors) | {
                f"{with_role(name, 'placement')}.{part}": value
                for name, whole in placed(case, step).items()
                for part, value in mesh.describe(name, whole).items()
            }

    def read(self, options: O) -> O:
        """The options that a layer or an optimizer is built with."""
        return options

    def make_layer(self, node: Node, dtype: str) -> Layer:
        if node.op == "function":
            raise Unsupported(f"{node.options['name']} is a user's own function, with no equations")
        layer = entry(self.ops, node.op, "op")(node, self.read(op_of(node)), self.arithmetic(dtype))
        if self.mesh and node.op in self.parallel:
            layer = self.parallel[node.op](layer, self.mesh)
        return Stored(layer)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        kind: Callable[..., Updater] = entry(self.optimizers, optimizer.kind, "optimizer")
        rule = self.read(rule_of(optimizer))
        make = partial(kind, optimizer, rule=rule, arithmetic=self.arithmetic)
        if self.mesh:
            return sharding.ShardedUpdater(optimizer, state, rule, make, self.mesh)
        return make(state)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        loss, fp = entry(self.losses, kind, "loss"), self.arithmetic(dtype)

        def stored(y: Array, label: Array) -> tuple[Array, Array]:
            value, dy = loss(fp.load(y), fp.load(label), fp)
            return fp.store(value), fp.store(dy)

        return stored
