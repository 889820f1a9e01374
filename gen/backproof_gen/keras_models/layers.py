"""Dense layers, convolutions, embeddings, dropout and changes of shape, as nodes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from backproof.tensors.arrays import Shape
from backproof_gen.keras_models.activations import own_activation
from backproof_gen.keras_models.graph import Graph, Lacking, Value, Weight, keras_name


def affine_weights(kernel: Any, bias: Any, *shape: int) -> dict[str, Weight]:
    weights = {"kernel": Weight(kernel, lambda k: k.reshape(shape or k.shape))}
    return weights | ({} if bias is None else {"bias": Weight(bias, lambda b: b.ravel())})


def affine(
    graph: Graph, name: str, op: str, x: Value, weights: dict[str, Weight], **options: Any
) -> Value:
    options = {"bias": "bias" in weights, "activation": "linear"} | options
    return graph.add(name, op, {"x": x}, weights, **options)


def dense(graph: Graph, layer: Any, x: Value, name: str = "") -> Value:
    name, weights = name or layer.name, affine_weights(layer._kernel, layer.bias)
    y = affine(graph, name, "dense", x, weights, units=layer.units)
    return own_activation(graph, name, layer, replace(y, mask=x.mask))


def time_distributed(graph: Graph, layer: Any, x: Value) -> Value:
    if keras_name(layer.layer) != "Dense":
        raise Lacking(f"around {keras_name(layer.layer)}, not Dense")
    return dense(graph, layer.layer, x, layer.name)


def _window(layer: Any) -> dict[str, Any]:
    padding = layer.padding
    if padding == "causal":
        padding = [[layer.dilation_rate[0] * (layer.kernel_size[0] - 1), 0]]
    return {
        "kernel_size": list(layer.kernel_size),
        "strides": list(layer.strides),
        "dilation": list(layer.dilation_rate),
        "padding": padding,
        "channels_first": layer.data_format == "channels_first",
    }


def conv(graph: Graph, layer: Any, x: Value) -> Value:
    options = _window(layer) | {"filters": layer.filters, "groups": layer.groups}
    y = affine(graph, layer.name, "conv", x, affine_weights(layer.kernel, layer.bias), **options)
    return own_activation(graph, layer.name, layer, y)


def conv_transpose(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.output_padding is not None:
        graph.lack("output_padding")
    options = _window(layer) | {"filters": layer.filters}
    weights = affine_weights(layer.kernel, layer.bias)
    y = affine(graph, layer.name, "conv_transpose", x, weights, **options)
    return own_activation(graph, layer.name, layer, y)


def _depthwise(graph: Graph, name: str, layer: Any, x: Value, kernel: Any, bias: Any) -> Value:
    """A convolution with one group for each channel."""
    *taps, channels, multiplier = kernel.shape
    options = _window(layer) | {"filters": channels * multiplier, "groups": channels}
    return affine(graph, name, "conv", x, affine_weights(kernel, bias, *taps, 1, -1), **options)


def depthwise_conv(graph: Graph, layer: Any, x: Value) -> Value:
    y = _depthwise(graph, layer.name, layer, x, layer.kernel, layer.bias)
    return own_activation(graph, layer.name, layer, y)


def separable_conv(graph: Graph, layer: Any, x: Value) -> Value:
    x = _depthwise(graph, f"{layer.name}_depthwise", layer, x, layer.depthwise_kernel, None)
    y = affine(
        graph,
        layer.name,
        "conv",
        x,
        affine_weights(layer.pointwise_kernel, layer.bias),
        filters=layer.filters,
        kernel_size=[1] * layer.rank,
        channels_first=layer.data_format == "channels_first",
    )
    return own_activation(graph, layer.name, layer, y)


def embedding(graph: Graph, layer: Any, x: Value) -> Value:
    if graph.producer(x):
        raise Lacking("indices that are not an input of the model")
    if layer.mask_zero and len(x.shape) != 2:
        raise Lacking("mask_zero on indices that are not [batch, time]")
    weights = {"table": Weight(layer._embeddings)}
    sizes = {"rows": layer.input_dim, "units": layer.output_dim}
    y = graph.add(layer.name, "embedding", {"indices": x}, weights, **sizes)
    return replace(y, mask=x.source if layer.mask_zero else None)


def dropout(graph: Graph, layer: Any, x: Value) -> Value:
    if not layer.rate:
        return x
    noise = layer.noise_shape or ()
    if noise and len(noise) != len(x.shape):
        raise Lacking("a noise_shape with fewer axes than the input")
    shared = [axis for axis, size in enumerate(noise) if size == 1]
    y = graph.add(layer.name, "dropout", {"x": x}, rate=float(layer.rate), shared_axes=shared)
    return replace(y, mask=x.mask)


def reshape(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.add(layer.name, "reshape", {"x": x}, shape=[None, *layer.target_shape])


def flatten(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.data_format == "channels_first" and len(x.shape) > 2:
        order = [0, *range(2, len(x.shape)), 1]
        x = graph.add(f"{layer.name}_channels_last", "transpose", {"x": x}, permutation=order)
    return graph.add(layer.name, "reshape", {"x": x}, shape=[None, -1])


def identity(graph: Graph, layer: Any, x: Value) -> Value:
    return x


def permute(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.add(layer.name, "transpose", {"x": x}, permutation=[0, *layer.dims])


def get_item(graph: Graph, layer: Any, x: Value, key: Any) -> Value:
    """`x[:, -1]` and the like, in a functional model."""
    parts = list(key) if isinstance(key, tuple | list) else [key]
    if any(part is Ellipsis for part in parts):
        at = next(at for at, part in enumerate(parts) if part is Ellipsis)
        parts[at : at + 1] = [slice(None)] * (len(x.shape) - len(parts) + 1)
    if not all(isinstance(part, int | slice) for part in parts) or parts[0] != slice(None):
        raise Lacking("an index other than numbers and slices, or one on the batch")
    for axis, part in enumerate(parts):
        taken = slice(part, part + 1 or None) if isinstance(part, int) else part
        if taken != slice(None):
            bounds: dict[str, Any] = {
                "start": taken.start,
                "stop": taken.stop,
                "step": taken.step or 1,
            }
            x = graph.add(layer.name, "slice", {"x": x}, axis=axis, **bounds)
    if dropped := {axis for axis, part in enumerate(parts) if isinstance(part, int)}:

        def shape(sliced: Shape) -> list[int]:
            return [size for axis, size in enumerate(sliced) if axis not in dropped]

        x = graph.add(f"{layer.name}_squeezed", "reshape", {"x": x}, shape=shape)
    return x


LAYERS: dict[str, Callable[..., Any]] = {
    "Dense": dense,
    "Dropout": dropout,
    "Embedding": embedding,
    "Flatten": flatten,
    "GetItem": get_item,
    "Identity": identity,
    "Permute": permute,
    "Reshape": reshape,
    "TimeDistributed": time_distributed,
    **{f"Conv{rank}D": conv for rank in (1, 2, 3)},
    **{f"Conv{rank}DTranspose": conv_transpose for rank in (1, 2, 3)},
    **{f"DepthwiseConv{rank}D": depthwise_conv for rank in (1, 2)},
    **{f"SeparableConv{rank}D": separable_conv for rank in (1, 2)},
    **{f"SpatialDropout{rank}D": dropout for rank in (1, 2, 3)},
}
