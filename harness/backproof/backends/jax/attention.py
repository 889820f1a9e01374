"""Attention, from JAX's and Flax's `dot_product_attention`, and pair scores, from `einsum`."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from backproof.ops.attention import Attention, Biaffine


def attention(o: Attention, query: Any, key: Any, value: Any, lengths: Any = None) -> Any:
    """JAX's function needs values as wide as the keys. Flax's takes the others."""
    q, k, v = (x.reshape(*x.shape[:2], o.heads, x.shape[2] // o.heads) for x in (query, key, value))
    if v.shape == k.shape:
        counts = None if lengths is None else lengths.astype(jnp.int32)
        y = jax.nn.dot_product_attention(q, k, v, is_causal=o.causal, key_value_seq_lengths=counts)
    else:
        queries = jnp.ones(q.shape[:2])
        masks = [nn.make_causal_mask(queries)] if o.causal else []
        if lengths is not None:
            masks.append(nn.make_attention_mask(queries, jnp.arange(k.shape[1]) < lengths[:, None]))
        y = nn.dot_product_attention(q, k, v, mask=nn.combine_masks(*masks))
    return y.reshape(*y.shape[:2], value.shape[2])


def biaffine(o: Biaffine, x: Any, other: Any, kernel: Any) -> Any:
    x, other = (
        jnp.pad(side, [(0, 0), (0, 0), (0, int(bias))], constant_values=1)
        for side, bias in ((x, o.x_bias), (other, o.other_bias))
    )
    return jnp.einsum("bti,uij,bsj->buts", x, kernel, other)
