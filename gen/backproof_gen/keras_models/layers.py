"""For each Keras layer without a recurrence, the nodes that compute it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from backproof_gen.keras_models.activations import activate
from backproof_gen.keras_models.graph import Graph, Lacking, Value, Weight, keras_name


def _weights(kernel: Any, bias: Any, *shape: int) -> dict[str, Weight]:
    weights = {"kernel": Weight(kernel, lambda k: k.reshape(shape or k.shape))}
    return weights | ({} if bias is None else {"bias": Weight(bias, lambda b: b.ravel())})


def _affine(
    graph: Graph, name: str, op: str, x: Value, weights: dict[str, Weight], **options: Any
) -> Value:
    options = {"bias": "bias" in weights, "activation": "linear"} | options
    return graph.add(name, op, {"x": x}, weights, **options)


def _unmasked(*values: Value) -> None:
    if any(value.mask for value in values):
        raise Lacking("a masked input")


def dense(graph: Graph, layer: Any, x: Value, name: str = "") -> Value:
    name, weights = name or layer.name, _weights(layer._kernel, layer.bias)
    y = _affine(graph, name, "dense", x, weights, units=layer.units)
    return activate(graph, name, replace(y, mask=x.mask), keras_name(layer.activation))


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
    y = _affine(graph, layer.name, "conv", x, _weights(layer.kernel, layer.bias), **options)
    return activate(graph, layer.name, y, keras_name(layer.activation))


def conv_transpose(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.output_padding is not None:
        graph.lack("output_padding")
    options = _window(layer) | {"filters": layer.filters}
    weights = _weights(layer.kernel, layer.bias)
    y = _affine(graph, layer.name, "conv_transpose", x, weights, **options)
    return activate(graph, layer.name, y, keras_name(layer.activation))


def _depthwise(graph: Graph, name: str, layer: Any, x: Value, kernel: Any, bias: Any) -> Value:
    """A convolution with one group for each channel."""
    *taps, channels, multiplier = kernel.shape
    options = _window(layer) | {"filters": channels * multiplier, "groups": channels}
    return _affine(graph, name, "conv", x, _weights(kernel, bias, *taps, 1, -1), **options)


def depthwise_conv(graph: Graph, layer: Any, x: Value) -> Value:
    y = _depthwise(graph, layer.name, layer, x, layer.kernel, layer.bias)
    return activate(graph, layer.name, y, keras_name(layer.activation))


def separable_conv(graph: Graph, layer: Any, x: Value) -> Value:
    x = _depthwise(graph, f"{layer.name}_depthwise", layer, x, layer.depthwise_kernel, None)
    y = _affine(
        graph,
        layer.name,
        "conv",
        x,
        _weights(layer.pointwise_kernel, layer.bias),
        filters=layer.filters,
        kernel_size=[1] * layer.rank,
        channels_first=layer.data_format == "channels_first",
    )
    return activate(graph, layer.name, y, keras_name(layer.activation))


def embedding(graph: Graph, layer: Any, x: Value) -> Value:
    if graph.producer(x):
        raise Lacking("indices that are not an input of the model")
    if layer.mask_zero and len(x.shape) != 2:
        raise Lacking("mask_zero on indices that are not [batch, time]")
    weights = {"table": Weight(layer._embeddings)}
    sizes = {"rows": layer.input_dim, "units": layer.output_dim}
    y = graph.add(layer.name, "embedding", {"indices": x}, weights, **sizes)
    return replace(y, mask=x.source if layer.mask_zero else None)


def multi_head_attention(
    graph: Graph,
    layer: Any,
    query: Value,
    value: Value,
    key: Value | None = None,
    use_causal_mask: bool = False,
) -> Value:
    given = {"query": query, "key": key or value, "value": value}
    _unmasked(*given.values())
    config = layer.get_config()
    for option in ("dropout", "use_gate", "sliding_window"):
        if config.get(option):
            graph.lack(option)
    if any(len(x.shape) != 3 for x in given.values()) or len(layer.output_dense.kernel.shape) != 3:
        raise Lacking("inputs or an output that are not [batch, time, features]")

    def project(part: str, x: Value, features: int) -> Value:
        inner = getattr(layer, f"{part}_dense")
        weights = _weights(inner._kernel, inner.bias, features, -1)
        units = math.prod(inner.kernel.shape) // features
        return _affine(graph, f"{layer.name}_{part}", "dense", x, weights, units=units)

    inputs = {part: project(part, x, x.shape[-1] or 0) for part, x in given.items()}
    y = graph.add(layer.name, "attention", inputs, heads=layer.num_heads, causal=use_causal_mask)
    return project("output", y, layer.num_heads * layer.value_dim)


def dropout(graph: Graph, layer: Any, x: Value) -> Value:
    if not layer.rate:
        return x
    noise = layer.noise_shape or ()
    if noise and len(noise) != len(x.shape):
        raise Lacking("a noise_shape with fewer axes than the input")
    shared = [axis for axis, size in enumerate(noise) if size == 1]
    y = graph.add(layer.name, "dropout", {"x": x}, rate=float(layer.rate), shared_axes=shared)
    return replace(y, mask=x.mask)


def _chain(graph: Graph, name: str, op: str, values: list[Value]) -> Value:
    _unmasked(*values)
    y, *others = values
    for other in others:
        y = graph.add(name, op, {"x": y, "other": other})
    return y


def add(graph: Graph, layer: Any, *given: Any) -> Value:
    """The layer takes a list; `a + b` in a functional model takes two operands."""
    values = list(given[0] if len(given) == 1 else given)
    if not all(isinstance(value, Value) for value in values):
        raise Lacking("a constant operand")
    for value in values:
        sizes = zip(value.shape, values[0].shape, strict=False)
        if len(value.shape) != len(values[0].shape) or any(a and b and a != b for a, b in sizes):
            raise Lacking("broadcasting")
    return _chain(graph, layer.name, "add", values)


def concatenate(graph: Graph, layer: Any, values: list[Value]) -> Value:
    if layer.axis not in (-1, len(values[0].shape) - 1):
        raise Lacking(f"axis={layer.axis}, which is not the last")
    return _chain(graph, layer.name, "concat", values)


def reshape(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.add(layer.name, "reshape", {"x": x}, shape=[None, *layer.target_shape])


def flatten(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.data_format == "channels_first" and len(x.shape) > 2:
        raise Lacking("data_format='channels_first', which transposes")
    return graph.add(layer.name, "reshape", {"x": x}, shape=[None, -1])


def identity(graph: Graph, layer: Any, x: Value) -> Value:
    return x


def activation(graph: Graph, layer: Any, x: Value) -> Value:
    return activate(graph, layer.name, x, keras_name(layer.activation))


def relu(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.max_value is not None or layer.negative_slope or layer.threshold:
        raise Lacking("max_value, negative_slope or threshold")
    return activate(graph, layer.name, x, "relu")


def softmax(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.axis not in (-1, len(x.shape) - 1):
        raise Lacking(f"axis={layer.axis}, which is not the last")
    return activate(graph, layer.name, x, "softmax")


LAYERS: dict[str, Callable[..., Any]] = {
    "Activation": activation,
    "Add": add,
    "Concatenate": concatenate,
    "Dense": dense,
    "Dropout": dropout,
    "Embedding": embedding,
    "Flatten": flatten,
    "Identity": identity,
    "MultiHeadAttention": multi_head_attention,
    "ReLU": relu,
    "Reshape": reshape,
    "Softmax": softmax,
    "TimeDistributed": time_distributed,
    **{f"Conv{rank}D": conv for rank in (1, 2, 3)},
    **{f"Conv{rank}DTranspose": conv_transpose for rank in (1, 2, 3)},
    **{f"DepthwiseConv{rank}D": depthwise_conv for rank in (1, 2)},
    **{f"SeparableConv{rank}D": separable_conv for rank in (1, 2)},
    **{f"SpatialDropout{rank}D": dropout for rank in (1, 2, 3)},
}
