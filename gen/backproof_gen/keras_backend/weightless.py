"""The ops without weights, from `keras.ops`."""

from backproof.ops.weightless import Add, Concat, Dropout, PositionalEncoding, Reshape
from backproof_gen.keras_backend.framework import Named, ops


def dropout(op: Dropout, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    return {"y": x * inputs["mask"] / (1 - op.rate) if training else x}


def positional_encoding(
    op: PositionalEncoding, dtype: str, inputs: Named, weights: Named, training: bool
) -> Named:
    x = inputs["x"]
    time, features = x.shape[1:]
    # The table is a constant, so it is rounded to the run's dtype only once.
    wavelengths = op.base ** (ops.arange(0, features, 2, dtype="float64") / features)
    angles = ops.expand_dims(ops.arange(time, dtype="float64"), 1) / wavelengths
    table = ops.reshape(
        ops.stack([ops.sin(angles), ops.cos(angles)], -1), (time, 2 * len(wavelengths))
    )
    return {"y": x + ops.cast(table[:, :features], dtype)}


def add(op: Add, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    return {"y": ops.add(inputs["x"], inputs["other"])}


def concat(op: Concat, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    return {"y": ops.concatenate([inputs["x"], inputs["other"]], -1)}


def reshape(op: Reshape, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    return {"y": ops.reshape(inputs["x"], op.shape)}
