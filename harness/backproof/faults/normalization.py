"""Bugs in layer, RMS, group and batch normalisation."""

from typing import Any

import numpy as np

from backproof.backends.numpy.normalization import BatchNorm, GroupNorm, Norm, View
from backproof.faults.conditions import both
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting, misreading
from backproof.model.case import Case
from backproof.ops import normalization as ops
from backproof.tensors.arrays import Array, Shape, Tensors


class RawMoments(Norm[Any]):
    def statistics(self, x: Array) -> tuple[Array, Array]:
        mean = self.mean(x)
        return mean, np.maximum(self.mean_square(x) - self.fp.round(mean**2), 0)


class SampleVariance(Norm[Any]):
    def reciprocal_deviation(self, variance: Array) -> Array:
        return super().reciprocal_deviation(variance * self.n / max(self.n - 1, 1))


class EpsilonOutside(Norm[Any]):
    def reciprocal_deviation(self, variance: Array) -> Array:
        return self.fp.round(1 / (np.sqrt(variance) + self.op.epsilon))


class StoredSquares(Norm[Any]):
    def mean_square(self, x: Array) -> Array:
        return self.mean(self.fp.round(x**2))


class ConstantMean(Norm[Any]):
    def through_mean(self, dx_hat: Array) -> float:
        return 0.0


class ConstantVariance(Norm[Any]):
    def through_variance(self, dx_hat: Array) -> float:
        return 0.0


class StridesIgnored(Norm[Any]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.dx = np.empty_like(inputs["x"])
        return super().forward(inputs, weights, training)

    def backward(self, upstream: Tensors) -> Tensors:
        grads = super().backward(upstream)
        self.dx.ravel("K")[...] = grads["x"].ravel()
        return grads | {"x": self.dx}


class Interleaved(GroupNorm):
    def view_of(self, shape: Shape) -> View:
        (batch, *sizes), _, weights = super().view_of(shape)
        if self.op.channels_first:
            return View((batch, sizes[1], sizes[0], sizes[2]), (1, 3), weights)
        return View((batch, sizes[0], sizes[2], sizes[1]), (1, 2), weights)


class AlwaysTraining(BatchNorm):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return super().forward(inputs, weights, training=True)


def measures(op: ops.Norm) -> bool:
    """Whether it takes statistics of `x`."""
    return not (isinstance(op, ops.BatchNorm) and op.use_running_stats)


def _centres(op: ops.Norm) -> bool:
    return measures(op) and not isinstance(op, ops.RMSNorm)


def _infers(case: Case) -> bool:
    return any(step.mode == "infer" for step in case.steps)


_STRIDES = injecting(StridesIgnored, ops.Norm, backward=True)
_TRAINING = injecting(AlwaysTraining, ops.BatchNorm, measures)

FAULTS = (
    Fault(
        id="norm-variance-from-raw-moments",
        explanation="The variance is E[x^2] - E[x]^2, which cancels when the mean is large.",
        hint="Subtract the mean before squaring, or use Welford's update.",
        source="Flax's default, use_fast_variance=True",
        **injecting(RawMoments, ops.Norm, _centres),
    ),
    Fault(
        id="norm-divides-by-sample-variance",
        explanation="The variance that normalises x is divided by n - 1.",
        hint="Divide by n. PyTorch's var and std divide by n - 1 unless correction=0.",
        **injecting(SampleVariance, ops.Norm, _centres),
    ),
    Fault(
        id="norm-epsilon-outside-root",
        explanation="The normalisation's epsilon is added to the deviation, not to the variance.",
        hint="Multiply by 1 / sqrt(variance + epsilon).",
        **injecting(EpsilonOutside, ops.Norm),
    ),
    Fault(
        id="norm-squares-overflow-float16",
        explanation="The squares for the variance are held in float16, and overflow from 256 on.",
        hint="Convert x to float32 before squaring it.",
        **injecting(StoredSquares, ops.Norm, measures),
        dtypes=("float16",),
    ),
    Fault(
        id="norm-dx-lacks-mean-term",
        explanation="The backward pass treats the normalisation's mean as a constant.",
        hint="Subtract mean(dy * scale) from dy * scale.",
        **injecting(ConstantMean, ops.Norm, _centres, backward=True),
    ),
    Fault(
        id="norm-dx-lacks-variance-term",
        explanation="The backward pass treats the normalisation's variance as a constant.",
        hint="Subtract x_hat * mean(dy * scale * x_hat) from dy * scale.",
        **injecting(ConstantVariance, ops.Norm, measures, backward=True),
    ),
    Fault(
        id="norm-dx-ignores-input-strides",
        explanation="A normalisation's dx has the strides of x, but is written row-major.",
        hint="empty_like keeps a permuted tensor's strides. Allocate dx contiguous, or use them.",
        source="https://github.com/pytorch/pytorch/issues/175189",
        applies=both(_STRIDES["applies"], lambda case: bool(case.strides) or case.shared),
        backend=_STRIDES["backend"],
    ),
    Fault(
        id="norm-zero-centered-scale-ignored",
        explanation="A zero-centred scale multiplies as it is, without its 1.",
        hint="With zero_centered_scale, use 1 + scale in both passes.",
        **fixing(ops.SampleNorm, "zero_centered_scale", False),
    ),
    Fault(
        id="group-norm-groups-interleaved",
        explanation="Channel c is normalised in group c % groups.",
        hint="Groups are consecutive: reshape the channels to [groups, channels / groups].",
        **injecting(Interleaved, ops.GroupNorm, lambda op: op.groups > 1),
    ),
    Fault(
        id="batch-norm-momentum-reversed",
        explanation="The running and the batch's statistics have each other's weight.",
        hint="Keras's momentum multiplies the running statistics, and PyTorch's the batch's.",
        **misreading(ops.BatchNorm, measures, lambda op: {"momentum": 1 - op.momentum}),
    ),
    Fault(
        id="batch-norm-other-running-variance",
        explanation="The running variance wrongly has, or wrongly lacks, Bessel's correction.",
        hint="Multiply the batch's variance by n / (n - 1) only with unbiased, and never for y.",
        **misreading(ops.BatchNorm, measures, lambda op: {"unbiased": not op.unbiased}),
    ),
    Fault(
        id="batch-norm-trains-at-inference",
        explanation="At inference, batch normalisation still takes the batch's statistics.",
        hint="Pass the training flag on. Without it, use the running statistics and keep them.",
        applies=both(_TRAINING["applies"], _infers),
        backend=_TRAINING["backend"],
    ),
)
