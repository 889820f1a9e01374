"""The selective scan on `lax.associative_scan`, and gated linear attention on `lax.scan`."""

from typing import Any

import jax
import jax.numpy as jnp

from backproof.ops.scan import GatedLinearAttention, SelectiveScan


def _widened(tensors: dict[str, Any]) -> dict[str, Any]:
    return {k: v.astype(jnp.promote_types(v.dtype, jnp.float32)) for k, v in tensors.items()}


def _split(x: Any, heads: int) -> Any:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads)


def _compose(first: tuple[Any, Any], then: tuple[Any, Any]) -> tuple[Any, Any]:
    """Of two maps `h -> gate * h + term`."""
    return then[0] * first[0], then[0] * first[1] + then[1]


def selective_scan(o: SelectiveScan, **tensors: Any) -> Any:
    dtype, wide = tensors["x"].dtype, _widened(tensors)
    x = wide["x"]

    def each_channel(shared: Any, axis: int) -> Any:
        return jnp.repeat(shared, x.shape[2] // shared.shape[axis], axis)

    delta = wide["delta"] + wide.get("delta_bias", 0)
    dt = each_channel(jax.nn.softplus(delta) if o.softplus else delta, 2)[..., None]
    a = -jnp.exp(each_channel(wide["a_log"], 0)).reshape(x.shape[2], -1)
    b, c = (each_channel(_split(wide[name], o.groups), 2) for name in "bc")
    gates, h = jax.lax.associative_scan(_compose, (jnp.exp(dt * a), dt * x[..., None] * b), axis=1)
    if "h0" in wide:
        h += gates * wide["h0"][:, None]
    y = (c * h).sum(-1)
    y = y + each_channel(wide["d"], 0) * x if o.skip else y
    y = y * jax.nn.silu(wide["z"]) if "z" in wide else y
    return {"y": y.astype(dtype), "h_n": h[:, -1].astype(dtype)}


def gated_linear_attention(o: GatedLinearAttention, **tensors: Any) -> Any:
    dtype, wide = tensors["query"].dtype, _widened(tensors)
    ports = ("query", "key", "value", "log_gate")
    query, _, value, _ = steps = [_split(wide[name], o.heads).swapaxes(0, 1) for name in ports]
    scale = query.shape[3] ** -0.5 if o.scale is None else o.scale

    def step(h: Any, now: Any) -> tuple[Any, Any]:
        q, k, v, g = now
        h = jnp.exp(g)[..., None] * h + k[..., None] * v[..., None, :]
        return h, jnp.einsum("bhi,bhij->bhj", q * scale, h)

    zeros = jnp.zeros((*query.shape[1:], value.shape[3]), query.dtype)
    h, y = jax.lax.scan(step, wide.get("h0", zeros), steps)
    y = y.swapaxes(0, 1).reshape(tensors["value"].shape)
    return {"y": y.astype(dtype), "h_n": h.astype(dtype)}
