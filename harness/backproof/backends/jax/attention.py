"""Attention, from JAX's and Flax's `dot_product_attention`, and pair scores, from `einsum`."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from backproof.ops.attention import Attention, Biaffine


def attention(
    o: Attention,
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    sinks: Any = None,
    **masks: Any,
) -> Any:
    """JAX's function has no soft cap, and needs values as wide as the keys. Flax's takes those."""
    q, k, v = (
        x.reshape(*x.shape[:2], heads, x.shape[2] // heads)
        for x, heads in ((query, o.heads), (key, o.heads // o.group), (value, o.heads // o.group))
    )
    seen = _visible(o, q.shape[1], k.shape[1], **masks)
    if sinks is not None:  # A sink is one more key, of zeros, whose bias is the sink.
        rows = (len(q), o.heads, q.shape[1])
        bias = jnp.broadcast_to(q.dtype.type(0) if bias is None else bias, (*rows, k.shape[1]))
        bias = jnp.append(bias, jnp.broadcast_to(sinks[:, None, None], (*rows, 1)), -1)
        seen = jnp.pad(seen, [(0, 0)] * 3 + [(0, 1)], constant_values=True)
        k, v = (jnp.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)]) for x in (k, v))
    if o.softcap or v.shape != k.shape:
        y = _flax(o, q, k, v, bias, seen)
    elif sinks is not None or o.alignment == "bottom_right" or masks.keys() - {"lengths"}:
        y = jax.nn.dot_product_attention(q, k, v, bias, seen, scale=o.scale)
    else:
        y = jax.nn.dot_product_attention(
            *(q, k, v, bias),
            scale=o.scale,
            is_causal=o.causal,
            key_value_seq_lengths=masks["lengths"].astype(jnp.int32) if masks else None,
            local_window_size=o.window,
        )
    # Both functions give a query that sees no key the mean of all values, so callers zero it.
    y = jnp.where(seen.any(-1, keepdims=True).swapaxes(1, 2), y, 0)
    return y.reshape(*y.shape[:2], value.shape[2] * o.group)


def _visible(
    o: Attention,
    queries: int,
    keys: int,
    lengths: Any = None,
    mask: Any = None,
    boundaries: Any = None,
) -> Any:
    length = jnp.reshape(keys if lengths is None else lengths, (-1, 1, 1, 1))
    t, j = jnp.arange(queries)[:, None], jnp.arange(keys)
    t += length - queries if o.alignment == "bottom_right" else 0
    seen = j < length
    if o.causal:
        seen &= j <= t
    if o.window:
        seen &= (j >= t - o.window[0]) & (j <= t + o.window[1])
    if mask is not None:
        seen &= mask.astype(bool)
    if boundaries is not None:
        starts = boundaries[:, None, None, None]
        seen &= (t[..., None] >= starts).sum(-1) == (j[:, None] >= starts).sum(-1)
    return seen


def _flax(o: Attention, q: Any, k: Any, v: Any, bias: Any, seen: Any) -> Any:
    """It has no groups and no scale, but takes the function that makes the scores."""

    def scores(*operands: Any) -> Any:
        s = jnp.einsum(*operands)
        s = s * (o.scale * q.shape[-1] ** 0.5) if o.scale else s
        return o.softcap * jnp.tanh(s / o.softcap) if o.softcap else s

    k, v = (jnp.repeat(x, o.group, 2) for x in (k, v))
    return nn.dot_product_attention(
        q, k, v, bias, seen, qk_attn_weights_einsum=scores, attn_weights_value_einsum=jnp.einsum
    )


def biaffine(o: Biaffine, x: Any, other: Any, kernel: Any) -> Any:
    x, other = (
        jnp.pad(side, [(0, 0), (0, 0), (0, int(bias))], constant_values=1)
        for side, bias in ((x, o.x_bias), (other, o.other_bias))
    )
    return jnp.einsum("bti,uij,bsj->buts", x, kernel, other)
