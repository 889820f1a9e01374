"""Bugs in counting steps, and in the steps that a loss scaler skips."""

from collections.abc import Collection, Mapping

import numpy as np

from backproof.backends.numpy.updater import NumpyUpdater
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting, misreading, overriding
from backproof.model.case import Case
from backproof.ops.matrix_optimizers import Adafactor
from backproof.ops.optimizers import Moments, Rule
from backproof.tensors.arrays import Gradient, Tensors, dense
from backproof.tensors.dtypes import HALF


class CountPerDtype(NumpyUpdater[Rule]):
    def count(self, with_gradient: Collection[str]) -> None:
        """Each dtype has its own launch, and each launch raises the count that they share."""
        launches = list(dict.fromkeys(self.arithmetic[name].dtype for name in with_gradient))
        if len({fp.dtype for fp in self.arithmetic.values()}) == 1:
            return super().count(with_gradient)
        before = max(self.counts.values())
        for name in with_gradient:
            self.counts[name] = before + 1 + launches.index(self.arithmetic[name].dtype)
        return None


class CountStuck(NumpyUpdater[Rule]):
    def count(self, with_gradient: Collection[str]) -> None:
        self.counts = dict.fromkeys(self.counts, self.rule.initial_step + 1)


class ZeroIfAbsent(NumpyUpdater[Rule]):
    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        zeros = {name: np.zeros_like(parts["weight"]) for name, parts in self.state.items()}
        return super().step({**zeros, **gradients}, learning_rate)


class SkipCounted(NumpyUpdater[Rule]):
    def skip(self) -> None:
        super().skip()
        self.count(self.state.keys())


class SkipPerTensor(NumpyUpdater[Rule]):
    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        if self.overflowed(gradients):
            finite = {name: g for name, g in gradients.items() if not self.overflowed({name: g})}
            self.count(finite.keys())
            self.descend(finite, learning_rate)
        return super().step(gradients, learning_rate)


class OnlyInfinities(NumpyUpdater[Rule]):
    def overflowed(self, gradients: Mapping[str, Gradient]) -> bool:
        return any(np.isinf(dense(g)).any() for g in gradients.values())


class CheckedAfterClipping(NumpyUpdater[Rule]):
    def overflowed(self, gradients: Mapping[str, Gradient]) -> bool:
        return super().overflowed(self.clip({name: dense(g) for name, g in gradients.items()}))


class StreakKept(NumpyUpdater[Rule]):
    def skip(self) -> None:
        streak = self.streak
        super().skip()
        self.streak = streak


def _lacks_a_gradient(case: Case) -> bool:
    return any(step.no_grad for step in case.steps)


def _scales(rule: Rule) -> float:
    return rule.loss_scale


COUNTING = (Moments, Adafactor)
_BY_OPTIMIZER = fixing(COUNTING, "step_count", "optimizer")
_BY_WEIGHT = fixing(COUNTING, "step_count", "weight")

FAULTS = (
    Fault(
        id="adam-step-count-advances-per-dtype",
        explanation="The weights share one step count, which advances once for each dtype.",
        hint="Raise the count once in a step, before the weights are split by dtype.",
        source="https://github.com/deepspeedai/DeepSpeed/pull/8471",
        applies=both(uses(Moments), lambda case: bool(case.float32)),
        backend=overriding(CountPerDtype),
        dtypes=HALF,
    ),
    Fault(
        id="adam-step-count-never-advances",
        explanation="Every step has the bias corrections of the first.",
        hint="Store the raised count in the optimizer's state, and not in a copy.",
        source="https://github.com/allenai/OLMo-core/pull/317",
        **injecting(CountStuck, Moments),
    ),
    Fault(
        id="step-count-shared-by-weights",
        explanation="t counts the optimizer's steps, where the case asks for only those in which "
        "the weight had a gradient.",
        hint="Keep a count for each weight, or declare step_count='weight' unsupported.",
        source="https://github.com/InfiniTensor/InfiniTrain/issues/235",
        applies=both(_BY_OPTIMIZER["applies"], _lacks_a_gradient),
        backend=_BY_OPTIMIZER["backend"],
    ),
    Fault(
        id="step-count-kept-per-weight",
        explanation="t waits while a weight has no gradient, where the case asks for one count.",
        hint="Count every update, or declare step_count='optimizer' unsupported with no_grad.",
        source="The convention of PyTorch",
        applies=both(_BY_WEIGHT["applies"], _lacks_a_gradient),
        backend=_BY_WEIGHT["backend"],
    ),
    Fault(
        id="absent-gradient-taken-as-zero",
        explanation="A weight without a gradient is updated with zeros, so it decays and moves on "
        "its momentum.",
        hint="Leave such a weight out of the step, with its slots and its decay.",
        applies=both(uses(Rule), _lacks_a_gradient),
        backend=overriding(ZeroIfAbsent),
    ),
    Fault(
        id="loss-scale-skipped-step-counted",
        explanation="A step that the loss scaler skips still advances t.",
        hint="Raise the count only after the gradients have proved finite.",
        **injecting(SkipCounted, COUNTING, _scales),
    ),
    Fault(
        id="loss-scale-skips-one-tensor",
        explanation="After an overflow, the weights whose own gradients are finite are updated.",
        hint="Combine the finite checks of all the gradients before any weight moves.",
        **injecting(SkipPerTensor, Rule, _scales),
    ),
    Fault(
        id="loss-scale-misses-nan",
        explanation="The loss scaler skips a step for an infinity, but not for a NaN.",
        hint="Test with isfinite: no comparison with a limit is true of NaN.",
        **injecting(OnlyInfinities, Rule, _scales),
    ),
    Fault(
        id="loss-scale-checked-after-clipping",
        explanation="Clipping by value makes an infinity finite before the loss scaler looks.",
        hint="Check the gradients as they are unscaled, and clip afterwards.",
        **injecting(CheckedAfterClipping, Rule, lambda rule: rule.loss_scale and rule.clip_value),
    ),
    Fault(
        id="loss-scale-grows-one-step-late",
        explanation="The loss scale doubles after growth_interval + 1 updates.",
        hint="Count the current update before comparing with the interval.",
        source="The convention of Flax's DynamicScale",
        **misreading(Rule, _scales, lambda rule: {"growth_interval": rule.growth_interval + 1}),
    ),
    Fault(
        id="loss-scale-interval-survives-overflow",
        explanation="The updates before an overflow count towards the next growth of the scale.",
        hint="Start the interval again whenever the scale is halved.",
        **injecting(StreakKept, Rule, _scales),
    ),
)
