"""Put a bug into the NumPy backend: override one of its classes, or change the options it reads."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypedDict

import numpy as np
from msgspec.structs import replace

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.recurrent import Recurrent
from backproof.faults.conditions import Applies, Options, When, uses
from backproof.interface.backend import Backend
from backproof.interface.op_backend import Layer
from backproof.interface.updater import Updater
from backproof.model.case import Case
from backproof.model.spec import Node, Optimizer
from backproof.tensors.arrays import Tensors


class FaultyBackend(NumpyBackend):
    """A bug may overflow or divide by zero. It then gives infinities and NaN without a warning."""

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        steps = super().run(case, dtype)
        while True:
            with np.errstate(all="ignore"):
                tensors = next(steps, None)
            if tensors is None:
                return
            yield tensors


def overriding(override: type) -> Callable[[], Backend]:
    """Use a subclass of one of the backend's classes wherever that class, or an heir, is used.

    So an override of `Cell` reaches all three cells, and one of `GRUCell` only the GRU.
    """
    parent = next(kind for kind in override.__mro__ if not kind.__module__.startswith(__package__))

    def mixed(kind: Any) -> Any:
        if issubclass(kind, parent):
            return type(kind.__name__, (override, kind), {})
        if issubclass(kind, Recurrent):
            parts = {"cell": mixed(kind.cell), "sweep": mixed(kind.sweep)}
            return type(kind.__name__, (kind,), parts)
        return kind

    def make() -> Backend:
        backend = FaultyBackend()
        backend.arithmetic = mixed(backend.arithmetic)
        for table in ("ops", "parallel", "optimizers"):
            setattr(backend, table, {k: mixed(v) for k, v in getattr(backend, table).items()})
        return backend

    return make


class Mechanism(TypedDict):
    """Two fields of a `Fault`."""

    applies: Applies
    backend: Callable[[], Backend]


def misreading(
    kinds: Collection[str], when: When, read: Options | Callable[[Options], Options]
) -> Mechanism:
    """These ops or optimizers, where their options satisfy `when`, behave as if they had `read`."""

    def misread(kind: str, options: dict[str, Any]) -> dict[str, Any]:
        if kind not in kinds or not when(options):
            return options
        return {**options, **(read(options) if callable(read) else read)}

    class Misreading(FaultyBackend):
        def make_layer(self, node: Node, dtype: str) -> Layer:
            return super().make_layer(replace(node, options=misread(node.op, node.options)), dtype)

        def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
            options = misread(optimizer.kind, optimizer.options)
            return super().make_updater(replace(optimizer, options=options), state)

    return {"applies": uses(kinds, when), "backend": Misreading}
