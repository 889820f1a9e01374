"""Each loss returns its value and its gradient with respect to `y`."""

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.tensors.arrays import Array


def mse(y: Array, label: Array, m: Arithmetic) -> tuple[Array, Array]:
    error = m.round(y - label)
    return m.sum((error * error).ravel()) / y.size, 2 * error / y.size


def sigmoid_cross_entropy(y: Array, label: Array, m: Arithmetic) -> tuple[Array, Array]:
    terms = m.round(np.logaddexp(0, y) - label * y)
    return m.sum(terms.ravel()) / y.size, (m.sigmoid(y) - label) / y.size


def softmax_cross_entropy(y: Array, label: Array, m: Arithmetic) -> tuple[Array, Array]:
    rows = y.size // y.shape[-1]
    log_p = log_softmax(y, m)
    return -m.sum((label * log_p).ravel()) / rows, (m.round(np.exp(log_p)) - label) / rows


def log_softmax(z: Array, m: Arithmetic) -> Array:
    shifted = z - z.max(axis=-1, keepdims=True)
    return m.round(shifted - np.log(m.sum(np.exp(shifted), -1))[..., None])
