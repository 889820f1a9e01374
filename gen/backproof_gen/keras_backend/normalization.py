"""Normalisation, from Keras's own ops and layers."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from backproof.ops.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm, SampleNorm
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.framework import Forward, Named, Tensor, keras, ops

_WEIGHTS = {"gamma": "scale", "beta": "bias"}


def _offset(op: SampleNorm, weights: Named) -> Named:
    return weights | ({"scale": 1 + weights["scale"]} if op.zero_centered_scale else {})


def _trainable(layer: Any, weights: Named) -> list[Tensor]:
    return [weights[_WEIGHTS[variable.name]] for variable in layer.trainable_variables]


def layer_norm(op: LayerNorm, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x, weights = inputs["x"], _offset(op, weights)
    axes = list(op.normalized_axes(x.ndim))
    y = ops.layer_normalization(x, weights.get("scale"), weights.get("bias"), axes, op.epsilon)
    return {"y": y}


def rms_norm(op: RMSNorm, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    """Keras broadcasts the scale as NumPy does, which suits only the last axes."""
    x, weights = inputs["x"], _offset(op, weights)
    axes = list(op.normalized_axes(x.ndim))
    last = list(range(x.ndim - len(axes), x.ndim))
    y = ops.rms_normalization(ops.moveaxis(x, axes, last), weights.get("scale"), last, op.epsilon)
    return {"y": ops.moveaxis(y + weights["bias"] if op.bias else y, last, axes)}


def group_norm(op: GroupNorm, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    @cache
    def built(shape: Shape) -> Any:
        layer = keras.layers.GroupNormalization(
            op.groups, 1 if op.channels_first else -1, op.epsilon, op.bias, op.scale, dtype=dtype
        )
        layer.build(shape)
        return layer

    def forward(inputs: Named, weights: Named, _: bool) -> Named:
        layer = built(tuple(inputs["x"].shape))
        values = _trainable(layer, _offset(op, weights))
        return {"y": layer.stateless_call(values, [], inputs["x"])[0]}

    return forward


def batch_norm(op: BatchNorm, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    axis = 1 if op.channels_first else -1
    momentum = 1 - op.momentum if op.momentum_of == "batch" else op.momentum

    @cache
    def built(shape: Shape) -> Any:
        layer = keras.layers.BatchNormalization(
            axis, momentum, op.epsilon, op.bias, op.scale, dtype=dtype
        )
        layer.build(shape)
        return layer

    def forward(inputs: Named, weights: Named, training: bool) -> Named:
        x, training = inputs["x"], training and not op.use_running_stats
        layer, n = built(tuple(x.shape)), math.prod(x.shape) // x.shape[axis]
        # Keras averages biased variances. An average of unbiased ones is n / (n - 1) times that.
        correction = n / (n - 1) if training and op.unbiased and n > 1 else 1
        running = [inputs["running_mean"], inputs["running_variance"] / correction]
        y, (mean, variance) = layer.stateless_call(
            _trainable(layer, weights), running, x, training=training
        )
        return {"y": y, "next_mean": mean, "next_variance": variance * correction}

    return forward
