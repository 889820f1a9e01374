"""The losses with a term for each element."""

from typing import TypeVar

import numpy as np

from backproof.backends.numpy.losses import Reduced
from backproof.ops import pointwise_losses as ops
from backproof.tensors.arrays import Array, Tensors

P = TypeVar("P", bound=ops.PointwiseLoss)


class PointwiseLoss(Reduced[P]):
    def terms_and_slopes(self, inputs: Tensors) -> tuple[Array, Array]:
        """Each element's term, and its derivative by `x`."""
        raise NotImplementedError

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        terms, self.slopes = self.terms_and_slopes(inputs)
        return {"y": self.reduce(self.fp.round(terms))}

    def mean_denominator(self) -> int:
        return len(self.slopes) if self.op.reduction == "batchmean" else self.slopes.size

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": self.reduce_back(upstream["y"]) * self.fp.round(self.slopes)}


class BinaryCrossEntropy(PointwiseLoss[ops.BinaryCrossEntropy]):
    """With softplus(x) = x + softplus(-x), as kernels have it. That cancels far below 0."""

    def terms_and_slopes(self, inputs: Tensors) -> tuple[Array, Array]:
        fp, x, s = self.fp, inputs["x"], self.op.label_smoothing
        t = fp.round((1 - s) * inputs["target"] + s / 2)
        positive, negative = fp.round(inputs.get("pos_weight", 1) * t), fp.round(1 - t)
        both = fp.round(positive + negative)
        terms = fp.round(negative * x) + fp.round(both * self.softplus(-x))
        return terms, fp.round(both * fp.sigmoid(x)) - positive

    def softplus(self, z: Array) -> Array:
        return self.fp.round(np.maximum(z, 0) + self.fp.log(1 + self.fp.exp(-abs(z))))


class KLDivergence(PointwiseLoss[ops.KLDivergence]):
    def terms_and_slopes(self, inputs: Tensors) -> tuple[Array, Array]:
        fp, target = self.fp, inputs["target"]
        p, log_p = (fp.exp(target), target) if self.op.log_target else (target, self.log(target))
        return fp.round(p * log_p) - fp.round(p * inputs["x"]), -p

    def log(self, p: Array) -> Array:
        """Finite at 0, so that 0 * log(0) = 0."""
        return self.fp.log(np.where(p == 0, 1, p))


class RegressionLoss(PointwiseLoss[ops.RegressionLoss]):
    def terms_and_slopes(self, inputs: Tensors) -> tuple[Array, Array]:
        fp, delta = self.fp, self.op.delta
        e = fp.round(inputs["x"] - inputs["target"])
        if self.op.function == "mse":
            return e * e, 2 * e
        if self.op.function == "mae":
            return abs(e), fp.sign(e)
        # The slope is continuous, so either side of delta gives the same.
        slope = np.clip(e, -delta, delta)
        huber = slope * (e - slope / 2)
        return (huber, slope) if self.op.function == "huber" else (huber / delta, slope / delta)
