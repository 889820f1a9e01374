"""The tables of what Flax and optax have, and the settings under which a case runs."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import flax
import jax
import optax

from backproof.arrays import Tensors
from backproof.backends.graph import Layer, Loss, OpBackend, Updater, entry
from backproof.backends.jax.compiler import EFFORTS, compiled, make_room
from backproof.backends.jax.dense import Dense
from backproof.backends.jax.losses import LOSSES, mean_and_gradient
from backproof.backends.jax.optimizers import RULES
from backproof.backends.jax.recurrent import Stack
from backproof.backends.jax.updater import OptaxUpdater
from backproof.errors import BackproofError
from backproof.model.case import Case
from backproof.model.spec import Node, Optimizer


class JaxBackend(OpBackend):
    """Runs on the CPU, and leaves JAX's global configuration as it is.

    `effort=full` compiles with XLA's defaults, which takes about three times as long.
    """

    version = f"JAX {jax.__version__}, Flax {flax.__version__}, optax {optax.__version__}"
    ops = {"rnn": Stack, "lstm": Stack, "gru": Stack, "dense": Dense}
    optimizers = dict.fromkeys(RULES, OptaxUpdater)

    def __init__(self, effort: str = "quick") -> None:
        if effort not in EFFORTS:
            raise BackproofError(f"effort must be {' or '.join(EFFORTS)}, not {effort!r}")
        self.effort = effort

    def make_layer(self, node: Node, dtype: str) -> Layer:
        return entry(self.ops, node.op, "op")(node, dtype, self.effort)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return entry(self.optimizers, optimizer.kind, "optimizer")(optimizer, state, self.effort)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        program = compiled(mean_and_gradient, self.effort, static=1)
        return partial(program, entry(LOSSES, kind, "loss"))

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if self.effort == "full":
            make_room()
        steps = super().run(case, dtype)
        for _ in case.steps:
            # With x64 on, Python numbers become float64, and optax's bias correction would be
            # more exact than its float32 users see it. Neither scope may outlast a yield.
            with jax.enable_x64(dtype == "float64"), jax.default_device("cpu"):
                tensors = next(steps)
            yield tensors
