"""Each loss returns its value and its gradient with respect to `y`."""

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.tensors.arrays import Array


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
