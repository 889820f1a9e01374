"""One change to the reference, and the NumPy backend that has it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from types import CodeType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.sharding import ShardedUpdater
from backproof.diagnosis.search.hook import Hook
from backproof.diagnosis.search.reference import Function, Reference
from backproof.interface.op_backend import Layer, Loss
from backproof.interface.updater import Updater
from backproof.model.case import Case
from backproof.model.spec import Node, Optimizer
from backproof.ops.declaration import O, Options
from backproof.tensors.arrays import Array, Gradient, Tensors
from backproof.tensors.roles import Phase

if TYPE_CHECKING:
    from backproof.diagnosis.search.unknowns import Unknown

T = TypeVar("T")
Side: TypeAlias = Literal["input", "weight", "output", "upstream", "gradient", "slot"]


class Change:
    """As it stands, it changes nothing."""

    in_forward = True
    """Whether it acts in the forward pass. For a backward bug, that pass's outputs stay right."""
    tile: "tuple[int, Callable[[str], Change]] | None" = None
    """If it works in tiles: their size, and what makes the same change with another."""

    def repeats_side_effect(self) -> bool:
        """If so, its equations do not show why it gives the numbers that it does."""
        return False

    def describe(self) -> str:
        raise NotImplementedError

    def options(self, op: O) -> O:
        return op

    def tensors(self, side: Side, values: Mapping[str, Any], hook: Hook) -> Mapping[str, Any]:
        return values

    def code(self, phase: Phase) -> Sequence[tuple[Function, CodeType]]:
        """The functions to replace during one pass."""
        return ()


def with_count(make: Callable[[str], Change], count: str, tiled: bool) -> Change:
    change = make(count)
    if tiled:
        change.tile = int(count), make
    return change


@dataclass(frozen=True)
class Hypothesis:
    change: Change
    phase: Phase
    subjects: frozenset[str]
    """The ops, optimizers and losses that have the change. Others may share the code unchanged."""
    formula: str = ""
    """If a number in the change was solved for, what it is taken to be."""
    unknown: "Unknown | None" = None
    rivals: tuple["Hypothesis", ...] = ()
    """If that is a constant, the same change with sizes or options that have its value."""


class Changed(NumpyBackend):
    def __init__(self, reference: Reference, hypothesis: Hypothesis) -> None:
        tables: Any = reference.tables
        self.ops, self.parallel = tables.ops, tables.parallel
        self.optimizers, self.losses = tables.optimizers, tables.losses
        self.hook, self.change = reference.hook, hypothesis.change
        self.subjects, self.right_outputs = hypothesis.subjects, hypothesis.phase == "backward"
        self.phase: Phase | None = None
        """The pass that a piece with the change is in."""
        self.last_read: Options | None = None

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if not self.mesh:
            self.hook.start(case.mesh)
        return super().run(case, dtype)

    def read(self, options: O) -> O:
        self.last_read = options
        return self.change.options(options) if self.phase else options

    def call(self, phase: Phase, function: Callable[..., T], *arguments: Any) -> T:
        """Call it with the changed options and code."""
        code = self.change.code(phase)
        try:
            self.phase = phase
            for one, changed in code:
                one.live.__code__ = changed
            return function(*arguments)
        finally:
            self.phase = None
            for one, _ in code:
                one.live.__code__ = one.original

    def edited(self, side: Side, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self.change.tensors(side, values, self.hook))

    def make_layer(self, node: Node, dtype: str) -> Layer:
        make = super().make_layer
        if node.op not in self.subjects:
            return make(node, dtype)
        right = make(node, dtype) if self.right_outputs and self.change.in_forward else None
        return _Layer(self, self.call("forward", make, node, dtype), right)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        if optimizer.kind not in self.subjects:
            return super().make_updater(optimizer, state)
        self.hook.options = None
        return _Updater(self, self.call("update", super().make_updater, optimizer, state))

    def make_loss(self, kind: str, dtype: str) -> Loss:
        right, steps = super().make_loss(kind, dtype), count()

        def changed(y: Array, label: Array) -> tuple[Any, Array]:
            hook = self.hook
            hook.node, hook.step, hook.options, hook.given = kind, next(steps), None, {}
            value, dy = self.call("forward", right, y, label)
            value = right(y, label)[0] if self.right_outputs else value
            return value, self.edited("gradient", {"y": dy})["y"]

        return changed if kind in self.subjects else right


class _Layer(Layer):
    def __init__(self, backend: Changed, wrong: Layer, right: Layer | None) -> None:
        super().__init__(wrong.node, wrong.dtype)
        self.backend, self.wrong, self.right = backend, wrong, right
        self.options, self.step = backend.last_read, -1

    def _enter(self) -> None:
        hook = self.backend.hook
        hook.node, hook.step = self.node.name, self.step
        hook.options, hook.given = self.options, self.given

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.step, self.given = self.step + 1, inputs | weights
        self._enter()
        edited = self.backend.edited
        given = edited("input", inputs), edited("weight", weights), training
        outputs = edited("output", self.backend.call("forward", self.wrong.forward, *given))
        return self.right.forward(inputs, weights, training) if self.right else outputs

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        self._enter()
        edited = self.backend.edited
        found = self.backend.call("backward", self.wrong.backward, edited("upstream", upstream))
        return edited("gradient", found)


class _Updater(Updater):
    def __init__(self, backend: Changed, wrong: Updater) -> None:
        super().__init__(wrong.optimizer, wrong.state)
        self.backend, self.wrong = backend, wrong
        self.options, self.steps = backend.last_read, count()
        local: Any = wrong.local if isinstance(wrong, ShardedUpdater) else wrong
        update = local.update
        local.update = lambda parts, *more: update(backend.edited("slot", parts), *more)

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        hook = self.backend.hook
        hook.node, hook.step, hook.options, hook.given = "", next(self.steps), self.options, {}
        return self.backend.call("update", self.wrong.step, gradients, learning_rate)
