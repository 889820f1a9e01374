"""The PyTorch backends' tables and options."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from backproof.backends.torch import (
    activations,
    attention,
    convolution,
    cross_entropy,
    dense,
    elementwise,
    embedding,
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
    weightless,
)
from backproof.backends.torch.devices import cuda_precision, find_device
from backproof.backends.torch.graph import GraphRun
from backproof.backends.torch.layer import TorchLayer
from backproof.backends.torch.losses import TorchLoss, differentiate
from backproof.backends.torch.ranks import Ranks
from backproof.backends.torch.settings import fp32_precision, one_thread
from backproof.backends.torch.sites import Site
from backproof.backends.torch.tensors import to_array, to_view
from backproof.backends.torch.updater import Implementation
from backproof.interface.op_backend import Loss, OpBackend
from backproof.interface.tables import entry
from backproof.interface.updater import Updater
from backproof.interface.walk import within
from backproof.model.case import Case
from backproof.model.features import ARRAY_FEATURES
from backproof.model.options import rule_of
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import BackproofError, Unsupported
from backproof.tensors.arrays import Array, Tensors


class TorchBackend(OpBackend):
    """PyTorch with the optimizers that loop over single tensors."""

    version = f"PyTorch {torch.__version__}"
    implementation: Implementation = "single"
    graph_run: type[GraphRun] = GraphRun
    supported_features = (
        *ARRAY_FEATURES,
        "case.frozen",
        "case.masters",
        "case.tied",
        "step.accumulate",
        "step.no_grad",
        "*.activation=elu",
        "*.activation=gelu",
        "*.activation=gelu_tanh",
        "*.activation=leaky_relu",
        "*.activation=silu",
        "*.activation=softplus",
        "*.growth_interval",
        "*.loss_scale",
        "*.step_count=weight",
        "attention.alignment=bottom_right",
        "attention.alignment=top_left",
        "attention.bias",
        "attention.boundaries",
        "attention.kv_heads",
        "attention.mask",
        "attention.scale",
        "attention.sinks",
        "attention.softcap",
        "attention.window",
    )

    ops: Mapping[str, type[TorchLayer]] = {
        "rnn": recurrent.RNN,
        "lstm": recurrent.LSTM,
        "gru": recurrent.GRU,
        "dense": dense.Dense,
        "weightnorm_dense": dense.WeightNormDense,
        "conv": convolution.Conv,
        "conv_transpose": convolution.ConvTranspose,
        "row_conv": convolution.RowConv,
        "embedding": embedding.Embedding,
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
    optimizers = {
        "sgd": optimizers.SGD,
        "adam": optimizers.Adam,
        "adamax": optimizers.Adamax,
        "nadam": optimizers.Nadam,
        "rmsprop": optimizers.RMSprop,
        "adagrad": optimizers.Adagrad,
        "adadelta": optimizers.Adadelta,
        "muon": matrix_optimizers.Muon,
        "adafactor": matrix_optimizers.Adafactor,
    }
    losses: Mapping[str, TorchLoss] = {
        "mse": torch.nn.functional.mse_loss,
        "sigmoid_cross_entropy": torch.nn.functional.binary_cross_entropy_with_logits,
        "softmax_cross_entropy": losses.softmax_cross_entropy,
    }

    def __init__(self, device: str = "cpu", tf32: str = "off", mode: str = "layers") -> None:
        if mode not in ("layers", "graph"):
            raise BackproofError(f"the option mode is layers or graph, not {mode!r}")
        self.mode = mode
        self.device = find_device(device)
        self.precision = cuda_precision(tf32, self.device)
        self.matmul_precision = "tf32" if tf32 == "on" else "float32"
        if self.device.type == "cuda":
            self.version += f" on {torch.cuda.get_device_name(self.device)}, TF32 {tf32}"
        elif self.device.type == "mps":
            self.version += " on MPS"
            # Apple's GPUs have no float64.
            self.dtypes = tuple(dtype for dtype in self.dtypes if dtype != "float64")
        self.site = Site(self.device)
        self.ranks = Ranks()

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if not case.mesh:
            whole = self.mode == "graph" and case.nodes
            run = self.graph_run(self, dtype).run if whole else super().run
            return within(run(case, dtype), one_thread, lambda: fp32_precision(self.precision))
        if self.device.type != "cpu":
            raise Unsupported("the gloo ranks run on the CPU")
        return self.ranks.run(self.implementation, case, dtype)

    def make_layer(self, node: Node, dtype: str) -> TorchLayer:
        return entry(self.ops, node.op, "op")(node, dtype, self.device)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        rule = entry(self.optimizers, optimizer.kind, "optimizer")
        if getattr(rule_of(optimizer), "lazy", False):
            rule = optimizers.SparseAdam
        return rule(optimizer, state, self.site, self.implementation)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        function, device = entry(self.losses, kind, "loss"), self.device

        def loss(y: Array, label: Array) -> tuple[Array, Array]:
            value, dy = differentiate(function, to_view(y, device), to_view(label, device))
            return to_array(value), to_array(dy)

        return loss


class ForeachBackend(TorchBackend):
    """PyTorch with `foreach=True`, its default on a GPU."""

    implementation = "foreach"


class FusedBackend(TorchBackend):
    """PyTorch with `fused=True`."""

    implementation = "fused"
