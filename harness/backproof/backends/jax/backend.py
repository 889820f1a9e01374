"""The tables of what Flax and optax have, and the settings under which a case runs."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import flax
import jax
import optax

from backproof.backends.jax import attention, convolution, dense, weightless
from backproof.backends.jax.compiler import EFFORTS, compiled, limit_mappings
from backproof.backends.jax.layer import Applied, Apply, JaxLayer
from backproof.backends.jax.losses import LOSSES, mean_and_gradient
from backproof.backends.jax.mesh import request_devices
from backproof.backends.jax.optimizers import RULES
from backproof.backends.jax.recurrent import Stack
from backproof.backends.jax.sharded import ShardedRun
from backproof.backends.jax.updater import OptaxUpdater
from backproof.interface.op_backend import Loss, OpBackend, Updater, entry
from backproof.model.case import Case
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Tensors

FUNCTIONS: dict[str, Apply] = {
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
}


class JaxBackend(OpBackend):
    """Runs on the CPU. Of JAX's global configuration it sets only the number of host devices.

    `effort=full` compiles with XLA's defaults, which takes about three times as long.
    """

    version = f"JAX {jax.__version__}, Flax {flax.__version__}, optax {optax.__version__}"
    ops: Mapping[str, Callable[..., JaxLayer]] = {
        **dict.fromkeys(("rnn", "lstm", "gru"), Stack),
        **{name: partial(Applied, function) for name, function in FUNCTIONS.items()},
    }
    optimizers = dict.fromkeys(RULES, OptaxUpdater)

    def __init__(self, effort: str = "quick") -> None:
        if effort not in EFFORTS:
            raise BackproofError(f"effort must be {' or '.join(EFFORTS)}, not {effort!r}")
        self.effort = effort
        request_devices()

    def make_layer(self, node: Node, dtype: str) -> JaxLayer:
        return entry(self.ops, node.op, "op")(node, dtype, self.effort)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return entry(self.optimizers, optimizer.kind, "optimizer")(optimizer, state, self.effort)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        program = compiled(mean_and_gradient, self.effort, static=1)
        return partial(program, entry(LOSSES, kind, "loss"))

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        limit_mappings()
        steps: Iterator[Mapping[str, Any]]
        if case.mesh:
            layers = {node.name: self.make_layer(node, dtype) for node in case.nodes}
            steps = iter(ShardedRun(case, layers, self.effort))
        else:
            steps = super().run(case, dtype)
        for _ in case.steps:
            # With x64 on, Python numbers become float64, and optax's bias correction would be
            # more exact than its float32 users see it. Neither scope may outlast a yield.
            with jax.enable_x64(dtype == "float64"), jax.default_device("cpu"):
                tensors = next(steps)
            yield tensors
