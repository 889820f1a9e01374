"""The normalisation layers, and those that scale an input by fixed numbers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from backproof.tensors.names import parse
from backproof_gen.keras_models.graph import Graph, Lacking, Value, Weight, to_array


def _norm(
    graph: Graph, layer: Any, op: str, x: Value, scale: Any, bias: Any, **options: Any
) -> Value:
    if not (layer.epsilon or 0) > 0:
        raise Lacking(f"epsilon={layer.epsilon}")
    weights = {k: Weight(v) for k, v in {"scale": scale, "bias": bias}.items() if v is not None}
    options |= {"scale": "scale" in weights, "bias": "bias" in weights}
    y = graph.add(layer.name, op, {"x": x}, weights, epsilon=float(layer.epsilon), **options)
    return replace(y, mask=x.mask)


def _axes(layer: Any, x: Value) -> list[int]:
    """Counted from the end, so that the usual case has the op's default."""
    return sorted(axis % len(x.shape) - len(x.shape) for axis in keras.tree.flatten(layer.axis))


def _channels_first(layer: Any, x: Value) -> bool:
    (axis,) = _axes(layer, x)
    if axis not in (-1, 1 - len(x.shape)):
        raise Lacking(f"axis={layer.axis}, which is neither the last nor the one after the batch")
    return axis != -1


def layer_norm(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.rms_scaling:
        raise Lacking("rms_scaling, which divides by the deviation but subtracts no mean")
    return _norm(graph, layer, "layer_norm", x, layer.gamma, layer.beta, axis=_axes(layer, x))


def rms_norm(graph: Graph, layer: Any, x: Value) -> Value:
    axes = _axes(layer, x)
    if axes != list(range(-len(axes), 0)):
        raise Lacking(f"axis={layer.axis}, which are not the last")
    return _norm(graph, layer, "rms_norm", x, layer.scale, None, axis=axes)


def group_norm(graph: Graph, layer: Any, x: Value) -> Value:
    options = {"groups": layer.groups, "channels_first": _channels_first(layer, x)}
    return _norm(graph, layer, "group_norm", x, layer.gamma, layer.beta, **options)


def batch_norm(graph: Graph, layer: Any, x: Value) -> Value:
    x.require_unmasked()
    if getattr(layer, "renorm", False):
        raise Lacking("renorm")
    statistics = {"running_mean": layer.moving_mean, "running_variance": layer.moving_variance}
    held = (variable for node in graph.nodes.values() for variable in node.statistics.values())
    if any(variable is layer.moving_mean for variable in held):
        raise Lacking("running statistics that are updated more than once in a step")
    y = _norm(
        graph,
        layer,
        "batch_norm",
        x,
        layer.gamma if layer.scale else None,
        layer.beta if layer.center else None,
        momentum=float(layer.momentum),
        use_running_stats=not layer.trainable,
        channels_first=_channels_first(layer, x),
    )
    graph.nodes[parse(y.source).node].statistics = statistics
    return y


def rescaling(graph: Graph, layer: Any, x: Value) -> Value:
    scale, offset = np.asarray(layer.scale), np.asarray(layer.offset)
    if scale.ndim and keras.config.image_data_format() == "channels_first":
        scale = scale.reshape(scale.shape + (1,) * (3 - scale.ndim))
    y = graph.with_constant(layer.name, "multiply", x, scale)
    return graph.with_constant(f"{layer.name}_offset", "add", y, offset) if offset.any() else y


def normalization(graph: Graph, layer: Any, x: Value) -> Value:
    """The mean and the variance that it was given or adapted to."""
    mean = to_array(layer.mean)
    deviation = np.maximum(np.sqrt(to_array(layer.variance)), keras.config.epsilon())
    if layer.invert:
        x = graph.with_constant(f"{layer.name}_scaled", "multiply", x, deviation)
        return graph.with_constant(layer.name, "add", x, mean)
    x = graph.with_constant(f"{layer.name}_centered", "subtract", x, mean)
    return graph.with_constant(layer.name, "divide", x, deviation)


LAYERS: dict[str, Callable[..., Any]] = {
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "LayerNormalization": layer_norm,
    "Normalization": normalization,
    "RMSNormalization": rms_norm,
    "Rescaling": rescaling,
}
