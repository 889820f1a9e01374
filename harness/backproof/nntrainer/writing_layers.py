"""Each op as a layer of an `.ini`, given the shape of its input."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.nntrainer.network import (
    ACTIVATIONS,
    POOLINGS,
    normalizes_channels,
    reverse_output_differs,
)
from backproof.ops import OPS
from backproof.ops.declaration import defaults
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Shape

Keys: TypeAlias = dict[str, Any]
_ACTIVATIONS = {ours: theirs for theirs, ours in ACTIVATIONS.items()}


def _only(node: Node, *written: str) -> Any:
    """The typed op. Raises `Unsupported` if any other option is away from its default."""
    node.require(**{k: v for k, v in defaults(OPS[node.op]).items() if k not in written})
    return op_of(node)


def _dense(node: Node, x: Shape) -> Keys:
    op = _only(node, "units", "bias")
    return {"type": "fully_connected", "unit": op.units, "disable_bias": not op.bias}


def _recurrent(node: Node, x: Shape) -> Keys:
    if reverse_output_differs(node, time_steps=x[1]):
        raise Unsupported(
            "a bidirectional layer without return_sequences, for which nntrainer outputs the "
            "reverse direction's state at the last input position, not its final state"
        )
    rest = dict(node.options)
    keys, biases = {"type": node.op, "unit": rest.pop("units")}, rest.pop("biases")
    keys |= {"disable_bias": biases == 0, "integrate_bias": biases == 1}
    keys["return_sequences"] = rest.pop("return_sequences")
    for ours, theirs in (
        ("activation", "hidden_state_activation"),
        ("gate_activation", "recurrent_activation"),
    ):
        if rest.get(ours) in _ACTIVATIONS:
            keys[theirs] = _ACTIVATIONS[rest.pop(ours)]
    if node.op == "gru":
        keys["reset_after"] = rest.pop("reset_after")
    if node.op == "lstm" and rest["direction"] == "bidirectional":
        keys["bidirectional"] = bool(rest.pop("direction"))
    _only(node, *node.options.keys() - rest.keys())
    return keys


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def _on_images(node: Node, x: Shape, *written: str) -> Any:
    if len(x) != 4:
        raise Unsupported(f"a {node.op} that is not two-dimensional")
    node.require(channels_first=True)
    return _only(node, "channels_first", "kernel_size", "strides", "padding", *written)


def _window(op: Any) -> Keys:
    padding = op.padding if isinstance(op.padding, str) else _listed(sum(op.padding, ()))
    return {"stride": _listed(op.strides), "padding": padding}


def _conv(node: Node, x: Shape) -> Keys:
    op = _on_images(node, x, "filters", "bias", "dilation")
    keys = {"type": "conv2d", "filters": op.filters, "kernel_size": _listed(op.kernel_size)}
    keys |= {"dilation": _listed(op.dilation)} if max(op.dilation) > 1 else {}
    return keys | _window(op) | {"disable_bias": not op.bias}


def _pool(node: Node, x: Shape) -> Keys:
    op = _on_images(node, x, "mode", "ties")
    pooling = op.mode if op.kernel_size else f"global_{op.mode}"
    node.require(**POOLINGS[pooling])
    window = {"pool_size": _listed(op.kernel_size)} | _window(op) if op.kernel_size else {}
    return {"type": "pooling2d", "pooling": pooling} | window


def _batch_norm(node: Node, x: Shape) -> Keys:
    op = _only(node, "epsilon", "momentum", "channels_first")
    if len(x) > 2:
        node.require(channels_first=normalizes_channels(x))
    numbers = {"epsilon": np.float32(op.epsilon), "momentum": np.float32(op.momentum)}
    return {"type": "batch_normalization", **numbers}


def _activation(node: Node, x: Shape) -> Keys:
    node.require(function=set(_ACTIVATIONS))
    return {"type": "activation", "activation": _ACTIVATIONS[op_of(node).function]}


def _softmax(node: Node, x: Shape) -> Keys:
    node.require(axis={-1, len(x) - 1}, log=False)
    return {"type": "activation", "activation": "softmax"}


def _flatten(node: Node, x: Shape) -> Keys:
    if op_of(node).shape != (x[0], math.prod(x[1:])):
        raise Unsupported("a reshape that does not flatten each sample")
    return {"type": "flatten"}


WRITERS: dict[str, Callable[[Node, Shape], Keys]] = {
    "dense": _dense,
    **dict.fromkeys(("rnn", "lstm", "gru"), _recurrent),
    "conv": _conv,
    "pool": _pool,
    "batch_norm": _batch_norm,
    "activation": _activation,
    "softmax": _softmax,
    "reshape": _flatten,
    "add": lambda node, x: {"type": "addition"},
}
