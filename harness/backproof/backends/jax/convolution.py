"""The convolutions, from `flax.linen.Conv` and `ConvTranspose`, which have channels last."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn

from backproof.backends.jax.activations import activation
from backproof.ops.convolution import Conv, ConvTranspose, Pads, RowConv, Window
from backproof.tensors.arrays import Shape

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def conv(o: Conv, x: Any, **params: Any) -> Any:
    x = _channels_last(o, x)
    pads = o.pads(x.shape[1:-1])
    padding: str | Pads
    if o.padding_mode == "zeros":
        padding = o.padding.upper() if isinstance(o.padding, str) else pads
    elif o.padding_mode != "replicate" and pads == tuple(((e - 1) // 2, e // 2) for e in o.extents):
        # Flax's own modes pad by these amounts only, whatever the stride.
        padding = o.padding_mode.upper()
    else:
        x, padding = jnp.pad(x, [(0, 0), *pads, (0, 0)], _PAD_MODES[o.padding_mode]), "VALID"
    layer = nn.Conv(
        o.filters, strides=o.strides, padding=padding, feature_group_count=o.groups, **_window(o)
    )
    return _finish(o, layer.apply({"params": params}, x))


def conv_transpose(o: ConvTranspose, x: Any, **params: Any) -> Any:
    x = _channels_last(o, x)
    padding: str | Pads = _spread_pads(o, x.shape[1:-1])
    if o.groups > 1:
        # `ConvTranspose` has no groups. Flax documents a dilated input as its equivalent.
        params["kernel"] = _as_conv_kernel(params["kernel"], o.groups)
        grouped = {"input_dilation": o.strides, "feature_group_count": o.groups}
        layer = nn.Conv(o.filters, padding=padding, **grouped, **_window(o))
    else:
        # Where the stride exceeds the extent, JAX's VALID extends the result.
        overlaps = all(e >= s for e, s in zip(o.extents, o.strides, strict=True))
        if o.padding == "same":
            padding = "SAME"
        elif o.padding == "valid" and overlaps and o.output_size is None:
            padding = "VALID"
        layer = nn.ConvTranspose(
            o.filters, strides=o.strides, padding=padding, transpose_kernel=True, **_window(o)
        )
    return _finish(o, layer.apply({"params": params}, x))


def row_conv(o: RowConv, x: Any, kernel: Any) -> Any:
    features, padding = x.shape[-1], [(0, o.context - 1)]
    layer = nn.Conv(
        features, o.context, padding=padding, feature_group_count=features, use_bias=False
    )
    return activation(o.activation)(layer.apply({"params": {"kernel": kernel[:, None]}}, x))


def _window(o: Window) -> dict[str, Any]:
    return {"kernel_size": o.kernel_size, "kernel_dilation": o.dilation, "use_bias": o.bias}


def _channels_last(o: Window, x: Any) -> Any:
    return jnp.moveaxis(x, 1, -1) if o.channels_first else x


def _finish(o: Window, y: Any) -> Any:
    return activation(o.activation)(jnp.moveaxis(y, -1, 1) if o.channels_first else y)


def _spread_pads(o: ConvTranspose, sizes: Shape) -> Pads:
    """JAX pads the dilated input, where a case crops the result."""
    axes = zip(sizes, o.strides, o.extents, o.crops(sizes), o.output_sizes(sizes), strict=True)
    return tuple(
        (extent - 1 - before, out + before - (n - 1) * stride - 1)
        for n, stride, extent, (before, _), out in axes
    )


def _as_conv_kernel(kernel: Any, groups: int) -> Any:
    """Flip the taps, and swap the two channel axes within each group."""
    *taps, filters, channels = kernel.shape
    blocks = jnp.flip(kernel, range(len(taps))).reshape(*taps, filters, groups, -1)
    return blocks.swapaxes(-1, -3).reshape(*taps, channels // groups, -1)
