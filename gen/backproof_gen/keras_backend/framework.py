"""Load Keras on TensorFlow, quietly and for the CPU. The other modules import both from here."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from backproof.errors import BackproofError

# Both libraries read their environment once, on import.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN announces itself at any log level, and picks its kernels by processor.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

# TensorFlow comes first, so that it is the module named when both are missing.
import tensorflow as tf

# isort: split
import keras
from keras import ops

__all__ = ["Forward", "Named", "Tensor", "keras", "ops", "tf"]

if keras.backend.backend() != "tensorflow":
    raise BackproofError(
        f"Keras is already loaded on {keras.backend.backend()}, but the keras backend needs "
        "TensorFlow. Set KERAS_BACKEND=tensorflow before importing Keras."
    )

tf.get_logger().setLevel("ERROR")

# This keeps TensorFlow from claiming GPU memory. It is refused once the runtime has started.
with suppress(RuntimeError):
    tf.config.set_visible_devices([], "GPU")

Tensor: TypeAlias = Any
Named: TypeAlias = dict[str, Tensor]
Forward: TypeAlias = Callable[[Mapping[str, Tensor], Mapping[str, Tensor], bool], Named]
"""One node: takes its inputs, its weights and whether it is training; returns its outputs."""
