"""Bugs in the embedding and the hierarchical sigmoid."""

import math
from collections.abc import Mapping

import numpy as np

from backproof.backends.numpy.sharding import ParallelEmbedding
from backproof.backends.numpy.vocabulary import Embedding, HSigmoid
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting, overriding
from backproof.ops import vocabulary
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors

LOGIT_LIMIT = 40


class PartialUpstream(HSigmoid):
    def logit_gradients(self, dy: Array) -> Array:
        return self.fp.round((self.fp.sigmoid(self.z) * dy - self.bits) * self.used)


class PaddingCounted(HSigmoid):
    def loss(self, z: Array) -> Array:
        return np.asarray(super().loss(z) + math.log(2) * (~self.used).sum(axis=1, keepdims=True))


class ClippedLogits(HSigmoid):
    def loss(self, z: Array) -> Array:
        return super().loss(np.clip(z, -LOGIT_LIMIT, LOGIT_LIMIT))


class GlobalPadding(ParallelEmbedding):
    def local_padding(self, index: int, first: int) -> int:
        return index


class LastLookUpWins(Embedding):
    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        rows, last = np.unique(self.indices[~self.padding][::-1], return_index=True)
        dtable = SparseRows(rows, upstream["y"][~self.padding][::-1][last], self.shape)
        return {"table": dtable if self.op.sparse else dtable.dense()}


def _padded(op: vocabulary.Embedding) -> bool:
    return op.padding_index is not None


FAULTS = (
    Fault(
        id="hsigmoid-upstream-grad-partial",
        explanation="In the gradient of a logit, dy scales the sigmoid and not the path's bit.",
        hint="Subtract first, then scale: dz = (sigmoid(z) - bit) * dy.",
        source="https://github.com/PaddlePaddle/Paddle/pull/12088",
        **injecting(PartialUpstream, vocabulary.HSigmoid, backward=True),
    ),
    Fault(
        id="hsigmoid-short-path-adds-ln2",
        explanation="The loss is too large by ln 2 for each level that a sample's path does not "
        "reach. The gradients are right.",
        hint="softplus(0) is not 0: leave the places past the end of a path out of the sum.",
        source="PaddlePaddle/Paddle@11b4565d0b9121eae92eef040f7b4fd7650a5ce8"
        ":paddle/phi/kernels/cpu/hsigmoid_loss_kernel.cc",
        **injecting(PaddingCounted, vocabulary.HSigmoid),
    ),
    Fault(
        id="hsigmoid-logits-clipped",
        explanation="The loss is computed from logits limited to 40, and the gradients as if there "
        "were no limit.",
        hint="max(z, 0) + log1p(exp(-abs(z))) is a softplus that needs no limit.",
        source="paddlepaddle 3.3.1, reproduced",
        **injecting(ClippedLogits, vocabulary.HSigmoid),
    ),
    Fault(
        id="sharded-embedding-global-padding-index",
        explanation="Each shard of the table freezes its own row number padding_index, whichever "
        "row of the vocabulary that is.",
        hint="Subtract the shard's first row from padding_index. Other shards have no padding row.",
        source="https://github.com/pytorch/torchtitan/pull/4637",
        applies=both(lambda case: bool(case.mesh), uses(vocabulary.Embedding, _padded)),
        backend=overriding(GlobalPadding),
    ),
    Fault(
        id="embedding-padding-output-zeroed",
        explanation="The padding index gives zeros, where the case asks for the stored row.",
        hint="Look the padding row up like any other, and zero only its gradient.",
        source="The convention of Paddle",
        **fixing(vocabulary.Embedding, "padding_output", "zeros", _padded),
    ),
    Fault(
        id="embedding-padding-output-stored",
        explanation="The padding index gives its stored row, where the case asks for zeros.",
        hint="Mask the output, since the table's padding row may hold anything.",
        source="The convention of PyTorch",
        **fixing(vocabulary.Embedding, "padding_output", "stored"),
    ),
    Fault(
        id="embedding-repeated-index-overwrites",
        explanation="A row that is looked up several times gets only the last look-up's gradient.",
        hint="Scatter with addition, as np.add.at does. dtable[indices] += dy keeps one of each.",
        source="https://github.com/tenstorrent/tt-metal/issues/6232",
        **injecting(LastLookUpWins, vocabulary.Embedding, backward=True),
    ),
)
