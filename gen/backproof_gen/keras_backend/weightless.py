"""The ops without weights, from `keras.ops`."""

from collections.abc import Mapping

from backproof.ops.weightless import Add, Concat, Dropout, PositionalEncoding, Reshape
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.framework import Forward, Named, Tensor, ops


def dropout(op: Dropout, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    def forward(inputs: Mapping[str, Tensor], _: Mapping[str, Tensor], training: bool) -> Named:
        x = inputs["x"]
        return {"y": x * inputs["mask"] / (1 - op.rate) if training else x}

    return forward


def positional_encoding(op: PositionalEncoding, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    def forward(inputs: Mapping[str, Tensor], _: Mapping[str, Tensor], __: bool) -> Named:
        x = inputs["x"]
        time, features = x.shape[1:]
        # The table is a constant, so it is rounded to the run's dtype only once.
        wavelengths = op.base ** (ops.arange(0, features, 2, dtype="float64") / features)
        angles = ops.expand_dims(ops.arange(time, dtype="float64"), 1) / wavelengths
        table = ops.reshape(ops.stack([ops.sin(angles), ops.cos(angles)], -1), (time, -1))
        return {"y": x + ops.cast(table[:, :features], dtype)}

    return forward


def add(op: Add, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    return lambda inputs, *_: {"y": ops.add(inputs["x"], inputs["other"])}


def concat(op: Concat, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    return lambda inputs, *_: {"y": ops.concatenate([inputs["x"], inputs["other"]], -1)}


def reshape(op: Reshape, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    return lambda inputs, *_: {"y": ops.reshape(inputs["x"], op.shape)}
