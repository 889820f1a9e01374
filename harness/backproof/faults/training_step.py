"""Bugs in how a step sums its micro-batches and losses, and keeps its master weights."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import Stored
from backproof.backends.numpy.updater import NumpyUpdater
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend, overriding
from backproof.interface.op_backend import Layer
from backproof.model.case import Case, Step, has_masters
from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops.optimizers import Rule
from backproof.tensors.arrays import Array, Gradient, Tensors, dense
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import role_of


class Overwritten(FaultyBackend):
    def accumulate(self, total: Any, gradient: Any) -> Any:
        return gradient


class SumInTheOutputBuffer(FaultyBackend):
    def accumulate(self, total: Any, gradient: Any) -> Any:
        return gradient + gradient


class NeverCleared(FaultyBackend):
    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if _accumulates(case):
            case = replace(case, steps=tuple(replace(s, accumulate=True) for s in case.steps))
        return super().run(case, dtype)


class ClearedByProduct(Stored):
    earlier: Tensors = {}

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        found = dict(super().backward(upstream))
        for name in found.keys() & self.earlier.keys():
            found[name] = (
                dense(found[name]) + np.zeros_like(self.earlier[name]) * self.earlier[name]
            )
        self.earlier = {k: dense(v) for k, v in found.items() if k not in self.layer.op.inputs}
        return found


class ClearingByProduct(FaultyBackend):
    def make_layer(self, node: Node, dtype: str) -> Layer:
        right = super().make_layer(node, dtype)
        assert isinstance(right, Stored)
        return right if op_of(node).has_sparse_gradient() else ClearedByProduct(right.layer)


def _weighting(weights: Callable[[Array], Array]) -> type[FaultyBackend]:
    """Change the upstream gradients of one update's micro-batch losses, given as a vector."""

    class Weighting(FaultyBackend):
        def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
            steps = list(case.steps)
            for numbers in _micro_batches(case):
                for name in set.intersection(*(_loss_seeds(steps[n]) for n in numbers)):
                    right = np.array([steps[n].tensors[name] for n in numbers])
                    wrong = weights(right.astype(np.float64)).astype(right.dtype)
                    for n, value in zip(numbers, wrong, strict=True):
                        steps[n] = _with(steps[n], name, value)
            return super().run(replace(case, steps=tuple(steps)), dtype)

    return Weighting


class SharedDenominator(FaultyBackend):
    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        losses, steps = _token_means(case), []
        for step in case.steps:
            for node in losses[1:]:
                share = _targets(node, step) / max(_targets(losses[0], step), 1)
                if (name := f"{node.name}/upstream/y") in step.tensors:
                    right = step.tensors[name]
                    step = _with(step, name, (share * right).astype(right.dtype))
            steps.append(step)
        return super().run(replace(case, steps=tuple(steps)), dtype)


class MasterFromWeight(NumpyUpdater[Rule]):
    def update(self, parts: Tensors, g: Array, lr: float, fp: Arithmetic) -> Tensors:
        reloaded = {"master": parts["weight"]} if "master" in parts else {}
        return super().update(parts | reloaded, g, lr, fp)


def _with(step: Step, name: str, value: Any) -> Step:
    return replace(step, tensors=step.tensors | {name: np.asarray(value)})


def _accumulates(case: Case) -> bool:
    return any(step.accumulate for step in case.steps)


def _micro_batches(case: Case) -> Iterator[range]:
    first = 0
    for number, step in enumerate(case.steps):
        if not step.accumulate:
            yield from [range(first, number + 1)] if number > first else []
            first = number + 1


def _loss_seeds(step: Step) -> set[str]:
    return {k for k, v in step.tensors.items() if role_of(k) == "upstream" and not v.ndim}


def _weighs_micro_batches(case: Case) -> bool:
    return any(step.accumulate and _loss_seeds(step) for step in case.steps)


def _token_means(case: Case) -> list[Node]:
    losses = (node for node in case.nodes if node.op == "cross_entropy")
    return [node for node in losses if op_of(node).reduction == "mean"]


def _targets(node: Node, step: Step) -> int:
    return int(np.sum(step.inputs(node.name)["target"] != op_of(node).ignore_index))


FAULTS = (
    Fault(
        id="accumulation-overwrites",
        explanation="Each micro-batch's gradient replaces the sum so far.",
        hint="Add to the weights' gradients, and clear them only after an update.",
        applies=_accumulates,
        backend=Overwritten,
    ),
    Fault(
        id="accumulation-in-reused-buffer",
        explanation="The sum is the buffer that the next backward pass writes, so it ends as "
        "twice the last micro-batch's gradient.",
        hint="Copy the first gradient out of a captured graph's static buffer before keeping it.",
        source="https://github.com/pytorch/pytorch/issues/181723",
        applies=_accumulates,
        backend=SumInTheOutputBuffer,
    ),
    Fault(
        id="accumulation-never-cleared",
        explanation="The sum of the micro-batches' gradients goes on after an update.",
        hint="Zero the sum after each step that does not accumulate.",
        applies=_accumulates,
        backend=NeverCleared,
    ),
    Fault(
        id="micro-batch-loss-not-divided",
        explanation="Each micro-batch's loss counts in full, not with its share of the batch.",
        hint="Scale each micro-batch's loss before its backward pass, on every path.",
        source="https://github.com/huggingface/transformers/pull/35438",
        applies=_weighs_micro_batches,
        backend=_weighting(lambda shares: np.full_like(shares, shares.sum())),
    ),
    Fault(
        id="micro-batches-weighted-equally",
        explanation="The micro-batches' mean losses are averaged, although their sizes differ.",
        hint="Weight each mean by its share of the targets, or divide the sums by the total count.",
        applies=_weighs_micro_batches,
        backend=_weighting(lambda shares: np.full_like(shares, shares.mean())),
    ),
    Fault(
        id="second-loss-uses-first-token-count",
        explanation="The gradient of a second loss is divided by the first loss's count of "
        "targets, not by its own.",
        hint="Losses with different masks each need their own denominator.",
        source="https://github.com/NVIDIA/Megatron-LM/issues/2417",
        applies=lambda case: len(_token_means(case)) > 1,
        backend=SharedDenominator,
    ),
    Fault(
        id="gradient-cleared-by-zero-factor",
        explanation="The old gradient is cleared by multiplying it by 0, so after an overflow "
        "every gradient is NaN.",
        hint="0 times infinity is NaN. Store zeros, and do not read the buffer when beta is 0.",
        applies=both(lambda case: bool(case.nodes), uses(Rule, lambda rule: rule.loss_scale)),
        backend=ClearingByProduct,
    ),
    Fault(
        id="master-reloaded-from-weight",
        explanation="Each update starts from the 16-bit weight, so small updates are rounded away.",
        hint="Copy a weight to its master only once. After that, only the master feeds the weight.",
        applies=has_masters,
        backend=overriding(MasterFromWeight),
        dtypes=HALF,
    ),
)
