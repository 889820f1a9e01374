"""Put a bug into the NumPy backend: override one of its classes, or change the options it reads."""

from collections.abc import Callable, Collection, Iterator, Mapping
from copy import copy
from functools import cache
from typing import Any, TypedDict

import numpy as np

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.layer import altered
from backproof.backends.numpy.recurrent import Recurrent
from backproof.faults.conditions import Applies, Kinds, When, always, uses
from backproof.interface.backend import Backend
from backproof.interface.op_backend import Layer
from backproof.interface.updater import Updater
from backproof.interface.walk import within
from backproof.model.case import Case
from backproof.model.options import op_of, rule_of
from backproof.model.spec import Node, Optimizer
from backproof.ops.declaration import O
from backproof.tensors.arrays import Tensors


class FaultyBackend(NumpyBackend):
    """A bug may overflow or divide by zero. It then gives infinities and NaN without a warning."""

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        return within(super().run(case, dtype), lambda: np.errstate(all="ignore"))


class Mechanism(TypedDict):
    """Two fields of a `Fault`."""

    applies: Applies
    backend: Callable[[], Backend]


def overriding(override: type) -> Callable[[], Backend]:
    """Use a subclass of one of the backend's classes wherever that class, or an heir, is used.

    So an override of `Cell` reaches all three cells, and one of `GRUCell` only the GRU.
    """
    return lambda: _overridden(FaultyBackend(), override)


def injecting(
    override: type,
    kinds: Kinds[O],
    when: When[O] = always,
    *,
    given: Collection[str] = (),
    backward: bool = False,
) -> Mechanism:
    """Override a class only in these ops or optimizers, where they satisfy `when`. See `uses`."""

    class Injecting(FaultyBackend):
        def builder(self, options: object) -> NumpyBackend:
            affected = isinstance(options, kinds) and when(options)
            return _overridden(copy(self), override) if affected else self

        def make_layer(self, node: Node, dtype: str) -> Layer:
            return NumpyBackend.make_layer(self.builder(op_of(node)), node, dtype)

        def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
            return NumpyBackend.make_updater(self.builder(rule_of(optimizer)), optimizer, state)

    return {"applies": uses(kinds, when, given=given, backward=backward), "backend": Injecting}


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


def fixing(kinds: Kinds[O], name: str, value: object, when: When[O] = always) -> Mechanism:
    """Where `when` says that an option is in use, it has this value whatever the case asks."""
    return misreading(kinds, lambda o: getattr(o, name) != value and when(o), {name: value})


def _overridden(backend: NumpyBackend, override: type) -> NumpyBackend:
    backend.arithmetic = _mixed(backend.arithmetic, override)
    for table in ("ops", "parallel", "optimizers"):
        kinds = getattr(backend, table)
        setattr(backend, table, {name: _mixed(kind, override) for name, kind in kinds.items()})
    return backend


@cache
def _mixed(kind: Any, override: type) -> Any:
    parent = next(base for base in override.__mro__ if not base.__module__.startswith(__package__))
    if issubclass(kind, parent):
        return type(kind.__name__, (override, kind), {})
    if issubclass(kind, Recurrent):
        parts = {"cell": _mixed(kind.cell, override), "sweep": _mixed(kind.sweep, override)}
        return type(kind.__name__, (kind,), parts)
    return kind
