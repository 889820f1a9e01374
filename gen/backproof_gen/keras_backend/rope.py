"""Rotary position embeddings, which Keras lacks, composed from `keras.ops`."""

import numpy as np

from backproof.ops.rope import Rope
from backproof_gen.keras_backend.framework import Named, ops


def rope(op: Rope, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    """`x * cos + (x @ J) * sin`, where the matrix `J` turns each pair by a right angle."""
    batch, time, features = inputs["x"].shape
    width, r = features // op.heads, op.rotated(features)
    turn, frequencies = np.zeros((width, width)), np.zeros(width)
    for pair in range(r // 2):
        a, b = (2 * pair, 2 * pair + 1) if op.interleaved else (pair, r // 2 + pair)
        turn[a, b], turn[b, a] = 1, -1
        frequencies[[a, b]] = 1 / op.base ** (2 * pair / r)
    wide = "float64" if dtype == "float64" else "float32"
    positions = ops.cast(inputs.get("positions", ops.arange(time)), wide) + op.offset
    angles = positions[..., None, None] * ops.convert_to_tensor(frequencies, wide)
    x = ops.reshape(inputs["x"], (batch, time, op.heads, width))
    turned = ops.einsum("bthi,ij->bthj", x, ops.convert_to_tensor(turn, dtype))
    y = x * ops.cast(ops.cos(angles), dtype) + turned * ops.cast(ops.sin(angles), dtype)
    return {"y": ops.reshape(y, (batch, time, features))}
