"""The losses, from `keras.losses`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from backproof_gen.keras_backend.framework import keras

# Each takes `dtype`, without which the loss is rounded to float32.
LOSSES: dict[str, Callable[..., Any]] = {
    "mse": keras.losses.MeanSquaredError,
    "sigmoid_cross_entropy": partial(keras.losses.BinaryCrossentropy, from_logits=True),
    "softmax_cross_entropy": partial(keras.losses.CategoricalCrossentropy, from_logits=True),
}
