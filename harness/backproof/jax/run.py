"""The `jax` backend's way of running a case, with a user's tables and device."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from backproof.backends.jax import JaxBackend
from backproof.interface.tables import TableBackend
from backproof.interface.updater import Updater
from backproof.interface.walk import within
from backproof.model.case import Case
from backproof.model.spec import Optimizer
from backproof.tensors.arrays import Tensors


class Run(JaxBackend):
    def __init__(
        self, owner: TableBackend, ops: Any, updater: Callable[..., Updater], device: Any
    ) -> None:
        self.scope, self.ops, self.losses = owner.scope, ops, dict[str, Any](owner.losses)
        self.updater, self.device = updater, device
        self.effort = "quick" if device.platform == "cpu" else "full"
        # On a GPU or TPU, JAX rounds the factors of float32 products unless told not to.
        self.products = {"float32": "highest", "tf32": "high"}.get(owner.matmul_precision)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return self.updater(optimizer, state, effort=self.effort)

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        return within(super().run(case, dtype), lambda: jax.default_matmul_precision(self.products))
