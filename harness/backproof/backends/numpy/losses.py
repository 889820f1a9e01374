"""What the loss ops share, and each `loss` of a case, which returns its value and `dy`."""

from typing import TypeVar

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops.cross_entropy import CrossEntropy
from backproof.ops.pointwise_losses import PointwiseLoss
from backproof.tensors.arrays import Array

L = TypeVar("L", bound=CrossEntropy | PointwiseLoss)


class Reduced(NumpyLayer[L]):
    """y = sum(terms) / denominator, or the terms themselves."""

    def mean_denominator(self) -> Array | int:
        raise NotImplementedError

    def reduce(self, terms: Array) -> Array:
        # A mean of nothing is 0.
        self.denominator = (
            1 if self.op.reduction in ("sum", "none") else self.mean_denominator() or 1
        )
        if self.op.reduction == "none":
            return terms
        return self.fp.sum(terms.ravel() / self.denominator)

    def reduce_back(self, dy: Array) -> Array:
        """The gradient of each term, or one that they share."""
        return self.fp.round(np.asarray(dy / self.denominator))


def mse(y: Array, label: Array, fp: Arithmetic) -> tuple[Array, Array]:
    error = fp.round(y - label)
    return fp.sum((error * error).ravel()) / y.size, 2 * error / y.size


def sigmoid_cross_entropy(y: Array, label: Array, fp: Arithmetic) -> tuple[Array, Array]:
    terms = fp.round(np.logaddexp(0, y) - label * y)
    return fp.sum(terms.ravel()) / y.size, (fp.sigmoid(y) - label) / y.size


def softmax_cross_entropy(y: Array, label: Array, fp: Arithmetic) -> tuple[Array, Array]:
    rows = y.size // y.shape[-1]
    log_p = log_softmax(y, fp)
    return -fp.sum((label * log_p).ravel()) / rows, (fp.round(np.exp(log_p)) - label) / rows


def log_softmax(z: Array, fp: Arithmetic) -> Array:
    shifted = z - z.max(axis=-1, keepdims=True)
    return fp.round(shifted - np.log(fp.sum(np.exp(shifted), -1))[..., None])
