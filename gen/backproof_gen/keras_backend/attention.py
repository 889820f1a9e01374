"""The ops that score pairs of positions, composed from `keras.ops`."""

import math

from backproof.ops.attention import Attention, Biaffine
from backproof_gen.keras_backend.framework import Named, ops


def attention(op: Attention, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    """`ops.dot_product_attention` rounds its scale to float32, so it is inexact in float64."""
    query, key, value = (
        ops.reshape(
            inputs[port], (*inputs[port].shape[:2], op.heads, inputs[port].shape[2] // op.heads)
        )
        for port in ("query", "key", "value")
    )
    batch, queries, _, depth = query.shape
    scores = ops.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(depth)
    keys = ops.arange(key.shape[1], dtype="int64")
    hidden = ops.full_like(scores, -math.inf)
    if op.causal:
        scores = ops.where(keys <= ops.expand_dims(keys, 1), scores, hidden)
    if "lengths" in inputs:
        lengths = ops.reshape(ops.cast(inputs["lengths"], "int64"), (batch, 1, 1, 1))
        scores = ops.where(keys < lengths, scores, hidden)
    y = ops.einsum("bhqk,bkhd->bqhd", ops.softmax(scores), value)
    return {"y": ops.reshape(y, (batch, queries, inputs["value"].shape[2]))}


def biaffine(op: Biaffine, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x, other = (
        ops.concatenate([side, ops.ones_like(side[..., :1])], -1) if bias else side
        for side, bias in ((inputs["x"], op.x_bias), (inputs["other"], op.other_bias))
    )
    left = ops.einsum("bti,uij->butj", x, weights["kernel"])
    return {"y": ops.einsum("butj,bsj->buts", left, other)}
