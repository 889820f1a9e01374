"""Pooling, from `flax.linen.max_pool` and `avg_pool`, which have channels last."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn

from backproof.ops.convolution import Pads
from backproof.ops.pool import Pool
from backproof.system.errors import Unsupported


def pool(o: Pool, x: Any) -> Any:
    x = jnp.moveaxis(x, 1, -1) if o.channels_first else x
    y = _windows(o, x) if o.kernel_size else _whole(o, x)
    return jnp.moveaxis(y, -1, 1) if o.channels_first else y


def _whole(o: Pool, x: Any) -> Any:
    spatial = tuple(range(1, x.ndim - 1))
    if o.mode == "average":
        return x.mean(spatial, keepdims=True)
    return x.max(spatial, keepdims=True) if o.ties == "shared" else nn.max_pool(x, x.shape[1:-1])


def _windows(o: Pool, x: Any) -> Any:
    if o.ties == "shared":
        raise Unsupported("reduce_window gives a maximum's gradient to one position")
    sizes = x.shape[1:-1]
    pads, overhangs = o.pads(sizes), o.overhangs(sizes)
    counts_padding = o.count_include_pad
    if counts_padding and any(overhangs):
        # Flax has no ceil mode. The padding becomes input, so that only the overhang is left out.
        x, pads = jnp.pad(x, [(0, 0), *pads, (0, 0)]), ((0, 0),) * len(sizes)
        counts_padding = False
    ends = zip(pads, overhangs, strict=True)
    padding: str | Pads = tuple((before, after + more) for (before, after), more in ends)
    if isinstance(o.padding, str) and not o.ceil_mode:
        padding = o.padding.upper()
    if o.mode == "max":
        return nn.max_pool(x, o.kernel_size, o.strides, padding)
    # Flax counts in float32, which promotes a 16-bit result.
    return nn.avg_pool(x, o.kernel_size, o.strides, padding, counts_padding).astype(x.dtype)
