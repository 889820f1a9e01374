"""TensorFlow beneath Keras, loaded quietly and for the CPU."""

import os
from contextlib import suppress
from typing import Any

from backproof.tensors.arrays import Array, SparseRows
from backproof_gen.keras_backend.engines import Engine, Named, Pass, Tensor

# TensorFlow reads its environment once, on import.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN announces itself at any log level, and picks its kernels by processor.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import tensorflow as tf

tf.get_logger().setLevel("ERROR")

# This keeps TensorFlow from claiming GPU memory. It is refused once the runtime has started.
with suppress(RuntimeError):
    tf.config.set_visible_devices([], "GPU")


class TensorFlowEngine(Engine):
    version = f"TensorFlow {tf.__version__}"
    has_sparse_gradients = True

    def scope(self, dtype: str) -> Any:
        return tf.device("CPU")

    def tensor(self, value: Array) -> Tensor:
        return tf.constant(value)

    def copy(self, tensor: Tensor) -> Tensor:
        return tf.identity(tensor)

    def differentiate(self, forward: Pass) -> tuple[Named, Named]:
        watched: Named = {}

        def watch(name: str, tensor: Tensor) -> Tensor:
            tape.watch(tensor)
            watched[name] = tensor
            return tensor

        with tf.GradientTape() as tape:
            terms, tensors = forward(watch)
        return tensors, tape.gradient(terms, watched, unconnected_gradients="zero")

    def sparse_gradient(self, value: SparseRows) -> Tensor:
        rows = tf.constant(value.rows)
        return tf.IndexedSlices(
            tf.constant(value.values), rows, tf.constant(value.shape, rows.dtype)
        )

    def rows(self, gradient: Tensor) -> Tensor | None:
        return gradient.indices if isinstance(gradient, tf.IndexedSlices) else None

    def dense(self, gradient: Tensor) -> Tensor:
        return tf.convert_to_tensor(gradient)

    def sum_duplicates(self, gradient: Tensor) -> Tensor:
        if not isinstance(gradient, tf.IndexedSlices):
            return gradient
        rows, positions = tf.unique(gradient.indices)
        values = tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))
        return tf.IndexedSlices(values, rows, gradient.dense_shape)


ENGINE = TensorFlowEngine()
