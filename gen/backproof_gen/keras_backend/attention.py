"""The ops that score pairs of positions, composed from `keras.ops`."""

import math

from backproof.ops.attention import Attention, Biaffine
from backproof_gen.keras_backend.framework import Named, Tensor, ops


def attention(op: Attention, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    """`ops.dot_product_attention` rounds its scale to float32, so it is inexact in float64."""
    shared = op.heads // op.group
    batch, queries, features = inputs["query"].shape
    keys, depth = inputs["key"].shape[1], features // op.heads
    query = ops.reshape(inputs["query"], (batch, queries, shared, op.group, depth))
    key, value = (
        ops.reshape(inputs[port], (batch, keys, shared, inputs[port].shape[2] // shared))
        for port in ("key", "value")
    )
    scores = ops.einsum("bqhgd,bkhd->bhgqk", query, key)
    scores = ops.reshape(scores, (batch, op.heads, queries, keys))
    scores = scores * op.scale if op.scale else scores / math.sqrt(depth)
    if op.softcap:
        scores = ops.tanh(scores / op.softcap) * op.softcap
    if "bias" in inputs:
        scores = scores + inputs["bias"]
    hidden = _hidden(op, inputs, queries, keys)
    scores = ops.where(hidden, ops.full_like(scores, -math.inf), scores)
    if "sinks" in inputs:
        sinks = ops.zeros_like(scores[..., :1]) + ops.reshape(inputs["sinks"], (op.heads, 1, 1))
        shares = ops.softmax(ops.concatenate([sinks, scores], -1))[..., 1:]
    else:
        blind, zeros = ops.all(hidden, -1, keepdims=True), ops.zeros_like(scores)
        shares = ops.where(blind, zeros, ops.softmax(ops.where(blind, zeros, scores)))
    shares = ops.reshape(shares, (batch, shared, op.group, queries, keys))
    y = ops.einsum("bhgqk,bkhd->bqhgd", shares, value)
    return {"y": ops.reshape(y, (batch, queries, inputs["value"].shape[2] * op.group))}


def _hidden(op: Attention, inputs: Named, queries: int, keys: int) -> Tensor:
    """Each query sees one range of keys, from `first` up to `end`, less what `mask` hides."""
    lengths = inputs.get("lengths", ops.full((1,), keys, "int64"))
    end = ops.cast(lengths, "int64")[:, None, None, None]
    first = ops.zeros_like(end)
    own = ops.arange(queries, dtype="int64")[None, None, :, None]
    if op.alignment == "bottom_right":
        own = end - (queries - own)
    if op.causal:
        end = ops.minimum(end, own + 1)
    if op.window:
        first, end = own - op.window[0], ops.minimum(end, own + op.window[1] + 1)
    if "boundaries" in inputs:
        for column in ops.unstack(ops.cast(inputs["boundaries"], "int64"), axis=1):
            start = column[:, None, None, None]
            first = ops.where(start <= own, ops.maximum(first, start), first)
            end = ops.where(start > own, ops.minimum(end, start), end)
    at = ops.arange(keys, dtype="int64")
    hidden = ops.logical_or(at < first, at >= end)
    return ops.logical_or(hidden, ops.equal(inputs["mask"], 0)) if "mask" in inputs else hidden


def biaffine(op: Biaffine, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x, other = (
        ops.concatenate([side, ops.ones_like(side[..., :1])], -1) if bias else side
        for side, bias in ((inputs["x"], op.x_bias), (inputs["other"], op.other_bias))
    )
    left = ops.einsum("bti,uij->butj", x, weights["kernel"])
    return {"y": ops.einsum("butj,bsj->buts", left, other)}
