"""Put a bug into the NumPy backend: override one of its classes, or change the options it reads."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypedDict

import numpy as np

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.layer import altered
from backproof.backends.numpy.recurrent import Recurrent
from backproof.faults.conditions import Applies, Kinds, When, uses
from backproof.interface.backend import Backend
from backproof.model.case import Case
from backproof.ops.declaration import O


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
    kinds: Kinds[O], when: When[O], used: Mapping[str, object] | Callable[[O], Mapping[str, object]]
) -> Mechanism:
    """These ops or optimizers, where they satisfy `when`, run with the options in `used`."""

    class Misreading(FaultyBackend):
        def read(self, options: Any) -> Any:
            if isinstance(options, kinds) and when(options):
                return altered(options, **(used(options) if callable(used) else used))
            return options

    return {"applies": uses(kinds, when), "backend": Misreading}
