"""A backend whose tables hold a framework's plain functions and optimizers."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from inspect import Parameter
from typing import Any

from msgspec.structs import asdict

from backproof.bases.constructor import FIRST_RATE, LOOP, RATES, Constructor, Convention
from backproof.bases.conventions import Fit, find_fit
from backproof.bases.plain_op import PlainOp
from backproof.bases.scripts import op_script, optimizer_script
from backproof.interface.replay import Replay, replay
from backproof.interface.tables import TableBackend, entry
from backproof.model.case import Case
from backproof.model.features import ARRAY_FEATURES
from backproof.model.options import rule_of, set_fields
from backproof.model.traits import has_sparse_gradients
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.optimizers import Rule
from backproof.system.errors import BackproofError, Unsupported
from backproof.tensors.arrays import Tensors
from backproof.tensors.dtypes import DTYPES

Slots = Mapping[str, str] | None
"""The optimizer's own name for each slot. None asks for all its state, under those names."""


class PlainBackend(TableBackend):
    # The signatures say what is handled, so no feature can be ignored by accident.
    supported_features = (*ARRAY_FEATURES, "*")
    optimizers: Mapping[str, Callable[..., Any]] = {}
    conventions: Mapping[str, Convention] = {}
    """For an optimizer, the answers that it is held to. The others are found by probing."""

    _scripts: tuple[str, str]
    """The framework's parts of a script that shows a failure of an op, and of an optimizer."""

    def __init__(self, framework: str, device: str) -> None:
        self._place = device
        if extra := self.conventions.keys() - set(self.optimizers):
            raise BackproofError(f"conventions has {min(extra)!r}, which optimizers lacks")
        # Loading the backend refuses the names that are left out here.
        self._ops = {k: PlainOp(k, self.ops[k]) for k in self.ops if k in OPS}
        self._fits: dict[str, Fit] = {}
        for kind in self.optimizers if self.scope == "training" else ():
            if kind in OPTIMIZERS:
                self._fits[kind] = self._fit(kind, self.optimizers[kind])
        notes = [self.version, framework, *(fit.summary for fit in self._fits.values())]
        self.version = "; ".join(filter(None, notes))

    @abstractmethod
    def _parameters(self, optimizer: Callable[..., Any]) -> Mapping[str, Parameter]:
        """What an entry of `optimizers` takes, other than the weights."""

    @abstractmethod
    def _steps(
        self, case: Case, dtype: str, constructor: Constructor | None, slots: Slots
    ) -> Iterator[Mapping[str, Any]]:
        """Run a case with `self._ops`, and with this optimizer."""

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if not hasattr(self, "_fits"):
            raise BackproofError(f"{type(self).__name__}.__init__ must call super().__init__()")
        if case.mesh:
            raise Unsupported("no sharding")
        for node in case.nodes:
            entry(self._ops, node.op, "op")
        if not case.optimizer or self.scope != "training":
            return self._steps(case, dtype, None, {})
        if case.loss:
            entry(self.losses, case.loss, "loss")
        fit = entry(self._fits, case.optimizer.kind, "optimizer")
        fit.admit(case)
        return self._steps(case, dtype, fit.constructor, fit.slots)

    def _dump_script(self, case: Case, dtype: str) -> str:
        """Empty unless the case needs only calls of one function, or only the optimizer."""
        if case.nodes:
            return op_script(
                self._scripts[0], self._ops[case.nodes[0].op], case, dtype, self._place
            )
        assert case.optimizer
        rule, constructor = rule_of(case.optimizer), self._fits[case.optimizer.kind].constructor
        more = case.initial.keys() - case.weights.keys() or LOOP & set_fields(rule).keys()
        if more or case.frozen or has_sparse_gradients(case) or any(s.no_grad for s in case.steps):
            return ""
        keywords = constructor.arguments(asdict(rule))
        keywords |= {constructor.rate: FIRST_RATE} if constructor.rate else {}
        source, rate = self._scripts[1], constructor.rate or RATES[0]
        return optimizer_script(
            source, constructor.function, keywords, case, dtype, self._place, rate=rate
        )

    def _fit(self, kind: str, optimizer: Callable[..., Any]) -> Fit:
        constructor = Constructor(kind, optimizer, self._parameters(optimizer))
        dtype = next((dtype for dtype in DTYPES if dtype in self.dtypes), "float32")
        prober: Any = copy(self)
        prober.supported_features, prober._ops = ("*",), {}
        prober.run = lambda case, dtype: prober._steps(case, dtype, constructor, None)

        def run(case: Case) -> Replay:
            return replay(prober, case, dtype)

        return find_fit(constructor, run, dtype, self.conventions.get(kind, {}))


def own_name(key: object) -> str:
    """A part of an optimizer's state, named so that it can stand where a slot's name does."""
    return "own_" + re.sub(r"\W", "_", str(key))


def warm_up(rule: Rule, state: Mapping[str, Tensors]) -> int:
    """How many updates at a rate of zero make the checkpoint that a case starts from.

    An optimizer's counters can have any name and form, so it has to make them itself. The case's
    slots then replace its own.
    """
    has_slots = any(parts.keys() - {"weight", "master"} for parts in state.values())
    return max(rule.initial_step, has_slots)
