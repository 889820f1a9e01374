"""What the backends share whose authors supply one op, optimizer or loss at a time."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from backproof.interface.backend import Backend
from backproof.interface.updater import Updater
from backproof.model.case import Case
from backproof.model.spec import Optimizer
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Tensors

T = TypeVar("T")


class TableBackend(Backend):
    """A case that needs anything that the tables lack is reported as unsupported."""

    ops: Mapping[str, Callable[..., Any]] = {}
    optimizers: Mapping[str, Callable[..., Updater]] = {}
    losses: Mapping[str, Callable[..., Any]] = {}

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return entry(self.optimizers, optimizer.kind, "optimizer")(optimizer, state)

    def accumulate(self, total: Any, gradient: Any) -> Any:
        """Add a micro-batch's gradient of a weight to the sum so far, which may be changed."""
        return total + gradient


def updater_for(backend: TableBackend, case: Case) -> Updater | None:
    if case.optimizer and backend.scope == "training":
        return backend.make_updater(case.optimizer, case.optimizer_state())
    return None


def entry(table: Mapping[str, T], name: str, what: str) -> T:
    if name not in table:
        raise Unsupported(f"no {name} {what}")
    return table[name]
