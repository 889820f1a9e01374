"""Normalisation, from Flax's `LayerNorm`, `RMSNorm`, `GroupNorm` and `BatchNorm`."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn

from backproof.ops.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm, SampleNorm


def _variables(o: SampleNorm, params: dict[str, Any]) -> dict[str, Any]:
    return {"params": params | ({"scale": 1 + params["scale"]} if o.zero_centered_scale else {})}


def _over_axes(o: LayerNorm, x: Any) -> dict[str, Any]:
    axes = o.normalized_axes(x.ndim)
    return {"use_scale": o.scale, "reduction_axes": axes, "feature_axes": axes, "dtype": x.dtype}


def layer_norm(o: LayerNorm, x: Any, **params: Any) -> Any:
    layer = nn.LayerNorm(o.epsilon, use_bias=o.bias, **_over_axes(o, x))
    return layer.apply(_variables(o, params), x)


def rms_norm(o: RMSNorm, x: Any, bias: Any = None, **params: Any) -> Any:
    y = nn.RMSNorm(o.epsilon, **_over_axes(o, x)).apply(_variables(o, params), x)
    others = [axis for axis in range(x.ndim) if axis not in o.normalized_axes(x.ndim)]
    return y + jnp.expand_dims(bias, others) if o.bias else y


def group_norm(o: GroupNorm, x: Any, **params: Any) -> Any:
    layer = nn.GroupNorm(
        o.groups, epsilon=o.epsilon, use_bias=o.bias, use_scale=o.scale, dtype=x.dtype
    )
    channels = 1 if o.channels_first else -1
    y = layer.apply(_variables(o, params), jnp.moveaxis(x, channels, -1))
    return jnp.moveaxis(y, -1, channels)


def batch_norm(
    o: BatchNorm, training: bool, x: Any, running_mean: Any, running_variance: Any, **params: Any
) -> Any:
    of_batch, n = training and not o.use_running_stats, x.size // running_mean.size
    layer = nn.BatchNorm(
        use_running_average=not of_batch,
        axis=1 if o.channels_first else -1,
        momentum=o.decay,
        epsilon=o.epsilon,
        use_bias=o.bias,
        use_scale=o.scale,
        dtype=x.dtype,
    )
    # Flax averages biased variances. An average of unbiased ones is n / (n - 1) times that.
    correction = n / max(n - 1, 1) if of_batch and o.unbiased else 1
    # It keeps the statistics in float32 or wider.
    wide = jnp.promote_types(x.dtype, jnp.float32)
    running = {"mean": running_mean.astype(wide), "var": running_variance.astype(wide) / correction}
    y, state = layer.apply({"params": params, "batch_stats": running}, x, mutable="batch_stats")
    return {
        "y": y,
        "next_mean": state["batch_stats"]["mean"].astype(x.dtype),
        "next_variance": (state["batch_stats"]["var"] * correction).astype(x.dtype),
    }
