"""What each type of layer in an `.ini` means, given the shape of its input."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from backproof.nntrainer.ini import COUNT, Section
from backproof.nntrainer.network import ACTIVATIONS, POOLINGS, normalizes_channels
from backproof.tensors.arrays import Shape

Meaning: TypeAlias = tuple[str, dict[str, Any]]
"""An op and its options."""

IMAGE_LAYERS = ("conv2d", "pooling2d")
# The .info holds the initial weights.
IGNORED = (
    *("weight_initializer", "bias_initializer", "weight_ini", "bias_init_zero"),
    *(f"{name}_initializer" for name in ("moving_mean", "moving_variance", "gamma", "beta")),
)
NEUTRAL = {
    # nntrainer makes `activation` and `flatten` layers of their own, which have no section.
    **dict.fromkeys(("activation", "weight_regularizer"), "none"),
    **dict.fromkeys(("normalization", "standardization", "flatten"), "false"),
    **dict.fromkeys(("distribute", "bidirectional"), "false"),
    **dict.fromkeys(("dropout", "dropout_rate", "weight_decay", "bias_decay"), "0"),
    "trainable": "true",
}


def _dense(layer: Section, x: Shape) -> Meaning:
    layer.flag("distribute")  # with or without it, the layer acts on each time step
    return "dense", {"units": layer.count("unit"), "bias": not layer.flag("disable_bias")}


def _recurrent(op: str, layer: Section, x: Shape) -> Meaning:
    def activation(key: str, default: str) -> str:
        return ACTIVATIONS[layer.choice(key, ACTIVATIONS, default)]

    units, biases = layer.count("unit"), 1 if layer.flag("integrate_bias") else 2
    if len(x) != 3:
        layer.refuse(
            "type",
            "needs a sequence. Give the input one channel, and set return_sequences in the "
            "layers before it.",
        )
    options = {
        "units": units,
        "return_sequences": layer.flag("return_sequences"),
        "biases": 0 if layer.flag("disable_bias") else biases,
        "activation": activation("hidden_state_activation", "tanh"),
    }
    gate_activation = activation("recurrent_activation", "sigmoid")
    if op != "rnn":
        options["gate_activation"] = gate_activation
    if op == "gru":
        options["reset_after"] = layer.flag("reset_after", default=True)
    if op == "lstm" and layer.flag("bidirectional"):
        options["direction"] = "bidirectional"
    return op, options


def _activation(layer: Section, x: Shape) -> Meaning:
    name = layer.choice("activation", [*ACTIVATIONS, "softmax"])
    return ("softmax", {}) if name == "softmax" else ("activation", {"function": ACTIVATIONS[name]})


def _pair(layer: Section, key: str, default: str | None = None) -> Shape:
    sizes = [size.strip() for size in layer.text(key, default).split(",")]
    if len(sizes) != 2 or not all(map(COUNT.fullmatch, sizes)):
        layer.refuse(key, "must be height,width, such as 3,3.")
    return tuple(map(int, sizes))


def _padding(layer: Section) -> str | tuple[tuple[int, int], ...]:
    if (text := layer.text("padding", "valid")) in ("valid", "same"):
        return text
    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (1, 2, 4) or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        layer.refuse(
            "padding", "must be valid, same, one number, height,width or top,bottom,left,right."
        )
    top, bottom, left, right = (int(part) for part in parts for _ in range(4 // len(parts)))
    return ((top, bottom), (left, right)) if top or bottom or left or right else "valid"


def _window(layer: Section, x: Shape) -> dict[str, Any]:
    if len(x) != 4:
        layer.refuse("type", "needs an image, but its input is flat.")
    strides = _pair(layer, "stride", "1,1")
    return {"strides": strides, "padding": _padding(layer), "channels_first": True}


def _conv(layer: Section, x: Shape) -> Meaning:
    return "conv", {
        "filters": layer.count("filters"),
        "kernel_size": _pair(layer, "kernel_size"),
        "dilation": _pair(layer, "dilation", "1,1"),
        "bias": not layer.flag("disable_bias"),
        **_window(layer, x),
    }


def _pool(layer: Section, x: Shape) -> Meaning:
    pooling, window = layer.choice("pooling", POOLINGS), _window(layer, x)
    if not pooling.startswith("global"):
        return "pool", POOLINGS[pooling] | window | {"kernel_size": _pair(layer, "pool_size")}
    if (window["strides"], window["padding"]) != ((1, 1), "valid") or "pool_size" in layer.entries:
        layer.refuse("pooling", "takes no pool_size, stride or padding. Remove them.")
    return "pool", POOLINGS[pooling] | {"channels_first": True}


def _batch_norm(layer: Section, x: Shape) -> Meaning:
    return "batch_norm", {
        "epsilon": float(np.float32(layer.number("epsilon", "0.001"))),
        "momentum": float(np.float32(layer.number("momentum", "0.99"))),
        "channels_first": normalizes_channels(x),
    }


READERS: dict[str, Callable[[Section, Shape], Meaning]] = {
    "fully_connected": _dense,
    **{op: partial(_recurrent, op) for op in ("rnn", "lstm", "gru")},
    "conv2d": _conv,
    "pooling2d": _pool,
    "batch_normalization": _batch_norm,
    "activation": _activation,
    "flatten": lambda layer, x: ("reshape", {"shape": (x[0], math.prod(x[1:]))}),
    "addition": lambda layer, x: ("add", {}),
}
