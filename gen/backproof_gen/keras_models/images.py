"""The layers that pool, upsample or crop spatial axes."""

from collections.abc import Callable
from typing import Any

import keras

from backproof.tensors.arrays import Shape
from backproof_gen.keras_models.graph import Graph, Lacking, Value

_MODES = {"nearest": "nearest", "bilinear": "linear"}


def _channels_first(layer: Any) -> bool:
    return getattr(layer, "data_format", None) == "channels_first"


def pooling(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.add(
        layer.name,
        "pool",
        {"x": x},
        mode=layer.pool_mode,
        kernel_size=list(layer.pool_size),
        strides=list(layer.strides),
        padding=layer.padding,
        channels_first=_channels_first(layer),
    )


def _global(graph: Graph, layer: Any, x: Value, **options: Any) -> Value:
    y = graph.add(layer.name, "pool", {"x": x}, channels_first=_channels_first(layer), **options)
    if layer.keepdims:
        return y
    return graph.add(f"{layer.name}_flat", "reshape", {"x": y}, shape=[None, -1])


def global_average(graph: Graph, layer: Any, x: Value) -> Value:
    x.require_unmasked()
    return _global(graph, layer, x, mode="average")


def global_max(graph: Graph, layer: Any, x: Value) -> Value:
    """Keras takes a reduction, not a pooling kernel."""
    return _global(graph, layer, x, ties="shared")


def _resize(graph: Graph, layer: Any, x: Value, size: Any) -> Value:
    interpolation = getattr(layer, "interpolation", "nearest")
    if interpolation not in _MODES:
        raise Lacking(f"interpolation={interpolation!r}")
    options: dict[str, Any] = {
        "mode": _MODES[interpolation],
        "channels_first": _channels_first(layer),
    }
    return graph.add(layer.name, "resize", {"x": x}, size=size, **options)


def up_sampling(graph: Graph, layer: Any, x: Value) -> Value:
    def size(shape: Shape) -> list[int]:
        sizes = shape[2:] if _channels_first(layer) else shape[1:-1]
        return [n * factor for n, factor in zip(sizes, keras.tree.flatten(layer.size), strict=True)]

    return _resize(graph, layer, x, size)


def resizing(graph: Graph, layer: Any, x: Value) -> Value:
    for option in ("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"):
        if getattr(layer, option):
            graph.lack(option)
    if len(x.shape) != 4:
        raise Lacking("an input that is not a batch of images")
    return _resize(graph, layer, x, [layer.height, layer.width])


def repeat_vector(graph: Graph, layer: Any, x: Value) -> Value:
    x = graph.add(f"{layer.name}_step", "reshape", {"x": x}, shape=[None, 1, -1])
    return _resize(graph, layer, x, [layer.n])


def cropping(graph: Graph, layer: Any, x: Value) -> Value:
    amounts = keras.tree.flatten(layer.cropping)
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    for axis, (before, after) in enumerate(pairs, 2 if _channels_first(layer) else 1):
        if before or after:
            bounds = {"start": before, "stop": -after or None}
            x = graph.add(layer.name, "slice", {"x": x}, axis=axis, **bounds)
    return x


LAYERS: dict[str, Callable[..., Any]] = {
    "RepeatVector": repeat_vector,
    "Resizing": resizing,
    **{
        f"{name}{rank}D": function
        for rank in (1, 2, 3)
        for name, function in {
            "AveragePooling": pooling,
            "MaxPooling": pooling,
            "GlobalAveragePooling": global_average,
            "GlobalMaxPooling": global_max,
            "UpSampling": up_sampling,
            "Cropping": cropping,
        }.items()
    },
}
