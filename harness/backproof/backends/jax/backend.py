"""The tables of what Flax and optax have, and the settings under which a case runs."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax

from backproof.backends.jax import (
    activations,
    attention,
    convolution,
    dense,
    elementwise,
    losses,
    moe,
    normalization,
    pool,
    recurrent,
    resize,
    rope,
    scan,
    weightless,
)
from backproof.backends.jax.compiler import EFFORTS, limit_mappings
from backproof.backends.jax.features import FEATURES
from backproof.backends.jax.mesh import Devices, request_devices
from backproof.backends.jax.optimizers import RULES
from backproof.backends.jax.updater import OptaxUpdater
from backproof.interface.autograd import AutogradBackend, native_case, native_steps
from backproof.interface.tables import entry
from backproof.interface.updater import Updater
from backproof.interface.walk import Named, within
from backproof.model.case import Case
from backproof.model.options import op_of
from backproof.model.placement import placed
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Array, Tensors

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rnn": recurrent.stack,
    "lstm": recurrent.stack,
    "gru": recurrent.stack,
    "dense": dense.dense,
    "weightnorm_dense": dense.weightnorm_dense,
    "embedding": dense.embedding,
    "conv": convolution.conv,
    "conv_transpose": convolution.conv_transpose,
    "row_conv": convolution.row_conv,
    "attention": attention.attention,
    "biaffine": attention.biaffine,
    "dropout": weightless.dropout,
    "positional_encoding": weightless.positional_encoding,
    "add": weightless.add,
    "concat": weightless.concat,
    "reshape": weightless.reshape,
    "layer_norm": normalization.layer_norm,
    "rms_norm": normalization.rms_norm,
    "group_norm": normalization.group_norm,
    "batch_norm": normalization.batch_norm,
    "pool": pool.pool,
    "resize": resize.resize,
    "activation": activations.activate,
    "softmax": activations.softmax,
    "glu": activations.glu,
    "unary": elementwise.unary,
    "binary": elementwise.binary,
    "matmul": elementwise.matmul,
    "reduce": elementwise.reduce,
    "slice": elementwise.take_slice,
    "transpose": elementwise.transpose,
    "cross_entropy": losses.cross_entropy,
    "linear_cross_entropy": losses.linear_cross_entropy,
    "binary_cross_entropy": losses.binary_cross_entropy,
    "kl_divergence": losses.kl_divergence,
    "regression_loss": losses.regression_loss,
    "rope": rope.rope,
    "moe": moe.moe,
    "selective_scan": scan.selective_scan,
    "gated_linear_attention": scan.gated_linear_attention,
}


def _apply(function: Callable[..., Any], node: Node, training: bool, **tensors: Any) -> Any:
    """Each function takes the typed options first, and at inference no masks.

    That of an op with a state also takes `training`.
    """
    op = op_of(node)
    if any(port.kind == "state" for port in op.inputs.values()):
        tensors["training"] = training
    ignored = () if training else [name for name, port in op.inputs.items() if port.kind == "mask"]
    return function(op, **{k: v for k, v in tensors.items() if k not in ignored})


def _mean(terms: Callable[[Any, Any], Any], y: Any, label: Any) -> Any:
    return terms(y, label).mean()


class JaxBackend(AutogradBackend):
    """Runs on the CPU. Of JAX's global configuration it sets only the number of host devices.

    `effort=full` compiles with XLA's defaults, which takes about three times as long.
    """

    version = f"JAX {jax.__version__}, Flax {flax.__version__}, optax {optax.__version__}"
    supported_features = FEATURES
    ops = {name: partial(_apply, function) for name, function in FUNCTIONS.items()}
    optimizers = dict.fromkeys(RULES, OptaxUpdater)
    losses = {
        "mse": partial(_mean, optax.losses.squared_error),
        "sigmoid_cross_entropy": partial(_mean, optax.losses.sigmoid_binary_cross_entropy),
        "softmax_cross_entropy": partial(_mean, optax.losses.softmax_cross_entropy),
    }
    devices: Devices | None = None
    device: Any = "cpu"

    def __init__(self, effort: str = "quick") -> None:
        if effort not in EFFORTS:
            raise BackproofError(f"effort must be {' or '.join(EFFORTS)}, not {effort!r}")
        self.effort = effort
        request_devices()

    def to_native(self, array: Array) -> Any:
        return jax.device_put(array)

    def to_numpy(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def vjp(
        self, function: Callable[[Named], Named], primals: Named, upstream: Named
    ) -> tuple[Named, Named]:
        outputs, pull_back = jax.vjp(function, primals)
        (gradients,) = pull_back(jax.tree.map(jnp.zeros_like, outputs) | upstream)
        return outputs, self.devices.constrain(gradients) if self.devices else gradients

    def compile(self, function: Callable[[Named], Named]) -> Any:
        return jax.jit(function, compiler_options=EFFORTS[self.effort])

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return entry(self.optimizers, optimizer.kind, "optimizer")(optimizer, state, self.effort)

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        limit_mappings()
        steps = self._run_on_mesh(case, dtype) if case.mesh else super().run(case, dtype)
        # With x64 on, Python numbers become float64, and optax's bias correction would be
        # more exact than its float32 users see it.
        x64 = dtype == "float64"
        return within(steps, lambda: jax.enable_x64(x64), lambda: jax.default_device(self.device))

    def _run_on_mesh(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        """With its arrays placed, the whole step becomes one partitioned program."""
        on_mesh = copy(self)
        on_mesh.devices = devices = Devices(case)
        native = native_case(case, devices.put)
        held = native.weights
        for step, tensors in zip(native.steps, native_steps(on_mesh, native, dtype), strict=True):
            held |= step.tensors | tensors
            placements = (devices.placement(name, held[name]) for name in placed(native, step))
            yield jax.device_get(tensors) | {k: v for one in placements for k, v in one.items()}
