"""Bugs in what the ranks of a mesh add up."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer, Stored
from backproof.backends.numpy.mesh import Mesh, Rank
from backproof.backends.numpy.sharding import ParallelDense
from backproof.backends.numpy.transformer_sharding import ParallelCrossEntropy
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend, overriding
from backproof.interface.op_backend import Layer
from backproof.model.case import Case
from backproof.model.spec import Node
from backproof.ops import cross_entropy, dense
from backproof.tensors.arrays import Array, Gradient, Tensors
from backproof.tensors.names import parse, role_of


class BiasReducedAgain(ParallelDense):
    def backward(self, upstream: Tensors) -> Tensors:
        grads, axis = super().backward(upstream), self.parallel.axes.get("f")
        if axis and "bias" in grads:
            grads["bias"] = grads["bias"] * self.parallel.mesh.sizes[axis]
        return grads


class TimesSequenceRanks(ParallelCrossEntropy):
    def mean_denominator(self) -> float:
        ranks = self.mesh.sizes[self.axes["B"]] if "B" in self.axes else 1
        return super().mean_denominator() / ranks


class MeanOfRankMeans(ParallelCrossEntropy):
    def local_layer(self, rank: Rank) -> NumpyLayer[Any]:
        return self.kind(self.node, self.op, self.fp)

    def mean_denominator(self) -> float:
        return len(self.locals)


class FirstReplicaOnly(Stored):
    """The weights' gradients are those of the first rank's rows."""

    def __init__(self, layer: NumpyLayer[Any], mesh: Mesh) -> None:
        super().__init__(layer)
        self.mesh = mesh

    def own_rows(self, name: str, dy: Array) -> Array:
        splits = [*self.mesh.splits(f"{self.node.name}/output/{name}", dy.ndim)[:-1], None]
        piece = self.mesh.piece(dict.fromkeys(self.mesh.sizes, 0), splits[: dy.ndim], dy.shape)
        own = np.zeros_like(dy)
        own[piece] = dy[piece]
        return own

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        right = dict(super().backward(upstream))
        own = super().backward({name: self.own_rows(name, dy) for name, dy in upstream.items()})
        return right | {k: v for k, v in own.items() if k not in self.layer.op.inputs}


def _unreduced(nodes: Callable[[Case], set[str]]) -> type[FaultyBackend]:
    class Unreduced(FaultyBackend):
        affected: set[str]

        def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
            running = copy(self)
            running.affected = nodes(case)
            return FaultyBackend.run(running, case, dtype)

        def make_layer(self, node: Node, dtype: str) -> Layer:
            right = super().make_layer(node, dtype)
            assert isinstance(right, Stored)
            if self.mesh and node.name in self.affected:
                return FirstReplicaOnly(right.layer, self.mesh)
            return right

    return Unreduced


def _all_nodes(case: Case) -> set[str]:
    return {node.name for node in case.nodes}


def _owners_of_tied_weights(case: Case) -> set[str]:
    """An owner's use comes first, so its gradient is the last to arrive."""
    return {parse(tie.weight).node for tie in case.tied.values()}


def _splits_rows(case: Case) -> bool:
    return any(role_of(name) == "input" and any(axes) for name, axes in case.placements.items())


def _splits_a_kernel_by_rows(case: Case) -> bool:
    return any(parse(name).tensor == "kernel" and axes[0] for name, axes in case.placements.items())


_SPLIT_MEAN = both(
    _splits_rows,
    uses(
        cross_entropy.CrossEntropy,
        lambda op: op.reduction == "mean" and type(op) is cross_entropy.CrossEntropy,
    ),
)

FAULTS = (
    Fault(
        id="sharded-row-parallel-bias-reduced-again",
        explanation="The bias's gradient of a row-parallel layer is too large by the number of "
        "ranks.",
        hint="Every rank has the whole dy, and so the whole gradient of the bias. It is "
        "replicated, not a partial sum.",
        source="https://github.com/pytorch/torchtitan/pull/2106",
        applies=both(_splits_a_kernel_by_rows, uses(dense.Dense, lambda o: o.bias, backward=True)),
        backend=overriding(BiasReducedAgain),
    ),
    Fault(
        id="sharded-gradients-not-reduced",
        explanation="The weights' gradients are those of the first rank's share of the data.",
        hint="All-reduce a weight's gradient over each mesh axis that splits the batch or the "
        "sequence, before the update.",
        source="https://github.com/keras-team/keras/issues/19891",
        applies=both(_splits_rows, lambda case: bool(case.weights)),
        backend=_unreduced(_all_nodes),
    ),
    Fault(
        id="sharded-tied-gradient-reduced-early",
        explanation="A tied weight's gradient is all-reduced after its first contribution, so the "
        "other stays that of one rank.",
        hint="Start the reduction only when every use of the weight has added its gradient.",
        source="https://github.com/deepspeedai/DeepSpeed/issues/8224",
        applies=both(_splits_rows, lambda case: bool(case.tied)),
        backend=_unreduced(_owners_of_tied_weights),
    ),
    Fault(
        id="sharded-loss-times-sequence-ranks",
        explanation="The loss and its gradients are too large by the number of ranks that split "
        "the sequence.",
        hint="That factor belongs only where the gradients are then averaged over those ranks, "
        "and never in the reported loss.",
        source="https://github.com/NVIDIA/Megatron-LM/issues/673",
        applies=_SPLIT_MEAN,
        backend=overriding(TimesSequenceRanks),
    ),
    Fault(
        id="sharded-loss-mean-of-rank-means",
        explanation="The loss is the mean of the ranks' means, although they have unequal numbers "
        "of targets.",
        hint="All-reduce the sum of the terms and the number of targets, and divide last.",
        source="PyTorch 2.13.0's cross_entropy on a DTensor, reproduced",
        applies=_SPLIT_MEAN,
        backend=overriding(MeanOfRankMeans),
    ),
)
