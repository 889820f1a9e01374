"""Rotary position embeddings, which JAX and Flax lack, as a product of complex numbers."""

from typing import Any

import jax
import jax.numpy as jnp

from backproof.ops.rope import Rope


def rope(o: Rope, x: Any, positions: Any = None) -> Any:
    r, wide = o.rotated(x.shape[2]), jnp.promote_types(x.dtype, jnp.float32)
    positions = jnp.arange(x.shape[1]) if positions is None else positions
    wavelengths = o.base ** (jnp.arange(0, r, 2, dtype=wide) / r)
    angles = (positions + o.offset).astype(wide)[..., None, None] / wavelengths
    heads = x.reshape(*x.shape[:2], o.heads, x.shape[2] // o.heads).astype(wide)
    a, b = (slice(0, r, 2), slice(1, r, 2)) if o.interleaved else (slice(r // 2), slice(r // 2, r))
    z = jax.lax.complex(heads[..., a], heads[..., b]) * jnp.exp(1j * angles)
    return heads.at[..., a].set(z.real).at[..., b].set(z.imag).reshape(x.shape).astype(x.dtype)
