"""The losses, from `optax.losses`, which leaves the mean to its caller."""

from collections.abc import Callable
from typing import Any

import jax
import optax

LOSSES = {
    "mse": optax.losses.squared_error,
    "sigmoid_cross_entropy": optax.losses.sigmoid_binary_cross_entropy,
    "softmax_cross_entropy": optax.losses.softmax_cross_entropy,
}


def mean_and_gradient(terms: Callable[[Any, Any], Any], y: Any, label: Any) -> Any:
    return jax.value_and_grad(lambda y: terms(y, label).mean())(y)
