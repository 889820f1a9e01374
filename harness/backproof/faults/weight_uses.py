"""Bugs with weights that are tied or frozen."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np
from msgspec.structs import replace

from backproof.backends.numpy.layer import Stored
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend
from backproof.interface.op_backend import Layer
from backproof.interface.updater import Updater
from backproof.model.case import Case
from backproof.model.spec import Node, Optimizer, Tie
from backproof.ops.optimizers import Rule
from backproof.tensors.arrays import Gradient, Tensors, dense
from backproof.tensors.names import parse, role_of, select, weight_of


class InCase(FaultyBackend):
    """Its layers and its optimizer know the case that they are part of."""

    case: Case

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        own = copy(self)
        own.case = case
        return FaultyBackend.run(own, case, dtype)


class Use(Stored):
    """A layer with its tied weights, by their short names."""

    ties: Mapping[str, Tie]


def _using(kind: type[Use]) -> type[InCase]:
    class Using(InCase):
        def make_layer(self, node: Node, dtype: str) -> Layer:
            right = super().make_layer(node, dtype)
            assert isinstance(right, Stored)
            layer = kind(right.layer)
            layer.ties = select(self.case.tied, node.name, "weight")
            return layer

    return Using


class LaterUsesLost(Use):
    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        return {k: v for k, v in super().backward(upstream).items() if k not in self.ties}


class NotTransposedBack(Use):
    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        found = dict(super().backward(upstream))
        for name in (name for name, tie in self.ties.items() if tie.transposed):
            found[name] = (g := dense(found[name])).reshape(g.shape[::-1]).T
        return found


class CopiedOnce(Use):
    copies: Tensors | None = None

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.copies = self.copies or {name: weights[name].copy() for name in self.ties}
        return super().forward(inputs, weights | self.copies, training)


class NoPassThrough(Use):
    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        found = super().backward(upstream)
        weights = found.keys() - self.layer.op.inputs.keys()
        skipped = weights and weights <= self.frozen
        return {k: np.zeros_like(dense(v)) for k, v in found.items()} if skipped else found


class BiasWithItsWeight(Use):
    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        found = dict(super().backward(upstream))
        if "bias" in found and self.frozen & {"kernel", "scale"}:
            found["bias"] = np.zeros_like(dense(found["bias"]))
        return found


class _Wrapped(Updater):
    def __init__(self, right: Updater, case: Case) -> None:
        self.right, self.case = right, case


class OncePerUse(_Wrapped):
    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        state = self.right.step(gradients, learning_rate)
        for name in (tie.weight for tie in self.case.tied.values() if tie.weight in gradients):
            state = self.right.step({name: gradients[name]}, learning_rate)
        return state


class ListedTwice(InCase):
    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return OncePerUse(super().make_updater(optimizer, state), self.case)


class Zeroing(_Wrapped):
    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        zeros = {k: np.zeros_like(v) for k, v in self.case.weights.items() if k in self.case.frozen}
        return self.right.step({**gradients, **zeros}, learning_rate)


class FrozenByZeros(FaultyBackend):
    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        class Thawed(FaultyBackend):
            def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
                return Zeroing(super().make_updater(optimizer, state), case)

        weights = _frozen_weights(case)
        # They still get no gradient, but the optimizer has them.
        steps = tuple(replace(step, no_grad=(*step.no_grad, *weights)) for step in case.steps)
        inputs = tuple(name for name in case.frozen if name not in weights)
        for tensors in Thawed().run(replace(case, frozen=inputs, steps=steps), dtype):
            slots = {k for k in tensors if role_of(k) == "slot" and weight_of(k) in weights}
            yield {name: value for name, value in tensors.items() if name not in slots}


def _frozen_weights(case: Case) -> list[str]:
    return [name for name in case.frozen if role_of(name) == "weight"]


def _without_gradient(case: Case) -> set[str]:
    """The short names of the nodes' weights that go without a gradient in some step."""
    names = [*_frozen_weights(case), *(name for step in case.steps for name in step.no_grad)]
    return {parse(name).tensor for name in names if case.nodes}


FAULTS = (
    Fault(
        id="tied-gradient-overwritten",
        explanation="A tied weight gets only the gradient of its first use, which the backward "
        "pass reaches last.",
        hint="Add each use's gradient to the shared buffer, and clear that once before the pass.",
        applies=lambda case: bool(case.tied),
        backend=_using(LaterUsesLost),
    ),
    Fault(
        id="tied-gradient-not-transposed",
        explanation="The gradient of a transposed use is added to the weight's in memory order.",
        hint="If the forward pass reads the table as its transpose, add the gradient's transpose.",
        applies=lambda case: any(tie.transposed for tie in case.tied.values()),
        backend=_using(NotTransposedBack),
    ),
    Fault(
        id="tied-weight-copied-once",
        explanation="The later uses of a tied weight keep its initial values.",
        hint="Share the storage. A copy, such as a transposed one, is stale after each update.",
        applies=lambda case: bool(case.tied and case.optimizer),
        backend=_using(CopiedOnce),
    ),
    Fault(
        id="tied-weight-updated-for-each-use",
        explanation="The optimizer updates a tied weight once for each layer that uses it.",
        hint="Remove duplicates from the list of parameters that the optimizer gets.",
        applies=lambda case: bool(case.tied and case.optimizer),
        backend=ListedTwice,
    ),
    Fault(
        id="frozen-weight-decayed",
        explanation="A frozen weight is updated with a gradient of zero, so it still decays.",
        hint="Keep frozen weights out of the optimizer. Zeroing their gradients is not enough.",
        applies=both(
            lambda case: bool(_frozen_weights(case)),
            uses(Rule, lambda rule: rule.weight_decay or rule.l2),
        ),
        backend=FrozenByZeros,
    ),
    Fault(
        id="frozen-layer-stops-gradient",
        explanation="A layer whose weights need no gradient gives its inputs none either.",
        hint="Skip a backward pass only if neither the weights nor the inputs need a gradient.",
        applies=lambda case: bool(_without_gradient(case)),
        backend=_using(NoPassThrough),
    ),
    Fault(
        id="frozen-weight-drops-bias-gradient",
        explanation="The bias's gradient is zero when the kernel or the scale needs none.",
        hint="One kernel may compute both, but it must run if either is asked for.",
        applies=lambda case: bool(_without_gradient(case) & {"kernel", "scale"}),
        backend=_using(BiasWithItsWeight),
    ),
)
