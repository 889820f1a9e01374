"""Bugs in the loss ops."""

from collections.abc import Mapping

import numpy as np

from backproof.backends.numpy.cross_entropy import CrossEntropy, LinearCrossEntropy
from backproof.backends.numpy.layer import Stored
from backproof.backends.numpy.pointwise_losses import KLDivergence, RegressionLoss
from backproof.faults.arrays import Uncopied
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend, fixing, injecting
from backproof.interface.op_backend import Layer
from backproof.model.spec import Node
from backproof.ops import cross_entropy, pointwise_losses
from backproof.tensors.arrays import Array, Gradient, Tensors

BLOCK, CHUNK = 1024, 32


class UpstreamIndexed(RegressionLoss):
    """Past its one element, the buffer happens to hold zeros."""

    def reduce_back(self, dy: Array) -> Array:
        first = np.arange(self.slopes.size).reshape(self.slopes.shape) == 0
        return super().reduce_back(dy * first)


class UpstreamIgnored(CrossEntropy):
    def reduce_back(self, dy: Array) -> Array:
        return super().reduce_back(np.ones_like(dy))


class IgnoredCounted(CrossEntropy):
    def mean_denominator(self) -> Array | int:
        return super().mean_denominator() + int((~self.kept).sum())


class WeightsNotSummed(CrossEntropy):
    def mean_denominator(self) -> int:
        return int(self.kept.sum())


class SoftmaxLeftInIgnoredRows(CrossEntropy):
    def slopes(self, p: Array) -> Array:
        return np.where(self.kept, super().slopes(p), p)


class GradientNotSmoothed(CrossEntropy):
    def slopes(self, p: Array) -> Array:
        return super().slopes(p) + self.spread


class NoSoftmaxTerm(CrossEntropy):
    def slopes(self, p: Array) -> Array:
        return super().slopes(p * 0)


class LastBlockNotWritten(CrossEntropy):
    def slopes(self, p: Array) -> Array:
        classes = p.shape[-1]
        return super().slopes(p * (np.arange(classes) < (classes // BLOCK * BLOCK or classes)))


class LastBlockDropped(CrossEntropy):
    def logsumexp(self, x: Array) -> Array:
        return super().logsumexp(x[..., : x.shape[-1] // BLOCK * BLOCK or None])


class MeanOfChunks(LinearCrossEntropy):
    def smoothed(self, w: Array) -> tuple[Array, Array]:
        chunk = np.arange(self.kept.size) // CHUNK
        totals = np.bincount(chunk, self.target_weight.ravel())
        gain = np.nan_to_num(totals.mean() / totals, posinf=0)[chunk].reshape(self.kept.shape)
        peak, spread = super().smoothed(w)
        return self.fp.load(peak * gain), self.fp.load(spread * gain)


class ZeroTimesLogZero(KLDivergence):
    def log(self, p: Array) -> Array:
        return self.fp.log(p)


class RowsInMemoryOrder(Stored):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        x = inputs["x"]
        if x.strides[-1] == x.itemsize:
            inputs = inputs | {"x": x.ravel("K").reshape(x.shape)}
        return super().forward(inputs, weights, training)


class GradientOverLogits(Stored):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.logits = inputs["x"]
        return super().forward(inputs, weights, training)

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        self.logits[...] = super().backward(upstream)["x"]
        return {"x": self.logits}


def _storing_logits(kind: type[Stored]) -> type[FaultyBackend]:
    class Storing(FaultyBackend):
        arithmetic = Uncopied

        def make_layer(self, node: Node, dtype: str) -> Layer:
            right = super().make_layer(node, dtype)
            assert isinstance(right, Stored)
            return kind(right.layer) if node.op == "cross_entropy" else right

    return Storing


def _unfused(op: cross_entropy.CrossEntropy) -> bool:
    return not isinstance(op, cross_entropy.LinearCrossEntropy)


def _ignores(op: cross_entropy.CrossEntropy) -> bool:
    return op.ignore_index is not None


def _mean_by_weights(op: cross_entropy.CrossEntropy) -> bool:
    return op.reduction == "mean" and op.weighting == "classes"


ENTROPY, REGRESSION = cross_entropy.CrossEntropy, pointwise_losses.RegressionLoss

FAULTS = (
    Fault(
        id="loss-upstream-indexed-per-element",
        explanation="The one upstream gradient of a reduced loss is indexed like an array, so all "
        "elements but the first read past its end.",
        hint="After a mean or a sum, dy is a scalar. Load it once, or give it a stride of 0.",
        source="https://github.com/flagos-ai/FlagGems/issues/5212",
        **injecting(UpstreamIndexed, REGRESSION, lambda op: op.reduction != "none", backward=True),
    ),
    Fault(
        id="cross-entropy-upstream-ignored",
        explanation="The gradients are those for an upstream gradient of 1.",
        hint="A loss is scaled, accumulated or added to another. Multiply by dy, even where the "
        "forward pass has already computed the gradients.",
        **injecting(UpstreamIgnored, ENTROPY, backward=True),
    ),
    Fault(
        id="cross-entropy-mean-counts-ignored",
        explanation="The mean's denominator includes the targets that are ignored.",
        hint="Divide by the number, or the weights, of the targets other than ignore_index.",
        source="https://github.com/NVIDIA/TransformerEngine/pull/2476",
        **injecting(IgnoredCounted, ENTROPY, lambda op: _ignores(op) and op.reduction == "mean"),
    ),
    Fault(
        id="cross-entropy-weighted-mean-by-count",
        explanation="With class weights, the mean divides by the number of targets, where the case "
        "asks for the sum of their weights.",
        hint="Divide by the sum of class_weights[target] over the targets that are not ignored.",
        source="The convention of Keras",
        **injecting(WeightsNotSummed, ENTROPY, _mean_by_weights, given=["class_weights"]),
    ),
    Fault(
        id="cross-entropy-ignored-rows-get-gradient",
        explanation="A row whose target is ignored gets its softmax as a gradient.",
        hint="Write zeros to the whole row. Skipping only the target's -1 is not enough.",
        **injecting(SoftmaxLeftInIgnoredRows, ENTROPY, _ignores, backward=True),
    ),
    Fault(
        id="cross-entropy-gradient-lacks-softmax",
        explanation="The gradient has the target's term only, as if the log-sum-exp were constant.",
        hint="dx = softmax(x) - one_hot, so every class gets a gradient.",
        **injecting(NoSoftmaxTerm, ENTROPY, backward=True),
    ),
    Fault(
        id="cross-entropy-gradient-not-smoothed",
        explanation="The gradient lacks the share of the target that smoothing gives every class.",
        hint="dx = softmax(x) - (1 - s) * one_hot - s / classes.",
        **injecting(GradientNotSmoothed, ENTROPY, lambda op: op.label_smoothing, backward=True),
    ),
    Fault(
        id="cross-entropy-rows-in-memory-order",
        explanation="The rows of permuted logits are taken in the order of their storage, and so "
        "meet the wrong targets.",
        hint="Check every stride of the logits, not only that of the classes.",
        source="https://github.com/NVIDIA/TransformerEngine/pull/2746",
        applies=both(uses(ENTROPY, _unfused), lambda case: bool(case.strides) or case.shared),
        backend=_storing_logits(RowsInMemoryOrder),
    ),
    Fault(
        id="cross-entropy-overwrites-saved-logits",
        explanation="The gradient is stored over the logits, which the op before has saved.",
        hint="Give the gradient a buffer of its own, unless nothing else holds the logits.",
        source="https://github.com/linkedin/Liger-Kernel/pull/262",
        applies=both(uses(ENTROPY, _unfused, backward=True), lambda case: case.shared),
        backend=_storing_logits(GradientOverLogits),
        # In 16 bits, the NumPy backend saves a float32 copy.
        dtypes=("float32", "float64"),
    ),
    Fault(
        id="linear-cross-entropy-mean-of-chunks",
        explanation="The loss is the mean of the means of chunks of 32 rows, although the chunks "
        "have unequal numbers of targets.",
        hint="Count the targets of the whole batch first, and divide each chunk's sum by that.",
        **injecting(MeanOfChunks, cross_entropy.LinearCrossEntropy, _mean_by_weights),
    ),
    Fault(
        id="kl-zero-target-gives-nan",
        explanation="A target of 0 gives 0 * log(0), which is NaN.",
        hint="Select 0 for such a term, as xlogy does. Multiplying by a mask keeps the NaN.",
        **injecting(ZeroTimesLogZero, pointwise_losses.KLDivergence, lambda op: not op.log_target),
    ),
    Fault(
        id="huber-divided-by-delta",
        explanation="The Huber loss is divided by delta, which makes it the smooth L1 loss.",
        hint="Past delta, the slope of the Huber loss is delta, and that of smooth L1 is 1.",
        source="The convention of PyTorch's smooth_l1_loss",
        **fixing(REGRESSION, "function", "smooth_l1", lambda op: op.function == "huber"),
    ),
)
LARGE_FAULTS = (
    Fault(
        id="cross-entropy-last-block-dropped",
        explanation="The softmax's sum leaves out the last classes, which fill no block of 1,024.",
        hint="Round the number of blocks up, and load minus infinity past the last class.",
        **injecting(LastBlockDropped, ENTROPY),
    ),
    Fault(
        id="cross-entropy-last-block-not-written",
        explanation="The gradient lacks the softmax of the classes that fill no block of 1,024.",
        hint="In the backward loop, round the number of blocks up and mask the last one's stores.",
        **injecting(LastBlockNotWritten, ENTROPY, backward=True),
    ),
)
