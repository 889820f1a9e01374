"""Convert recurrent weights between a case's layout, which is Keras's, and other frameworks'.

The conversions only move values, so those that go back serve for gradients too.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from backproof.model.spec import Node
from backproof.ops.recurrent import sweep_suffixes
from backproof.tensors.arrays import Array, Tensors

__all__ = [
    "GATE_ORDERS",
    "SweepWeights",
    "from_sweeps",
    "pack",
    "reorder_gates",
    "to_sweeps",
    "unpack",
]

_CUDNN = {"rnn": "h", "lstm": "ifco", "gru": "rzh"}
GATE_ORDERS: Mapping[str, Mapping[str, str]] = {
    "keras": {"rnn": "h", "lstm": "ifco", "gru": "zrh"},
    "onnx": {"rnn": "h", "lstm": "iofc", "gru": "zrh"},
    "cudnn": _CUDNN,
    "torch": _CUDNN,
    "paddle": _CUDNN,
}


class SweepWeights(NamedTuple):
    """One layer in one direction, with the gates down the rows, as in cuDNN, PyTorch and ONNX."""

    weight_ih: Array
    """[gates * units, features]"""
    weight_hh: Array
    """[gates * units, units]"""
    bias_ih: Array
    bias_hh: Array


_NAMES = ("kernel", "recurrent_kernel", "bias", "recurrent_bias")


def reorder_gates(array: Array, source: str, target: str, axis: int = -1) -> Array:
    """Rearrange the gates' blocks along an axis, for instance from `"ifco"` to `"iofc"`."""
    if sorted(source) != sorted(target) or len(set(source)) != len(source):
        raise ValueError(f"{target!r} is not an order of the gates {source!r}")
    if array.shape[axis] % len(source):
        raise ValueError(f"an axis of {array.shape[axis]} does not hold {len(source)} gates")
    blocks = dict(zip(source, np.split(array, len(source), axis), strict=True))
    return np.ascontiguousarray(np.concatenate([blocks[gate] for gate in target], axis))


def to_sweeps(node: Node, weights: Mapping[str, Array], framework: str) -> list[SweepWeights]:
    """A node's weights in a framework's gate order, layer by layer, forward before reverse.

    A bias that the node lacks is zeros, so one bias is split into itself and nothing.
    """
    ours, theirs = _orders(node, framework)
    sweeps = []
    for suffix in _suffixes(node):
        zeros = np.zeros_like(weights[f"kernel{suffix}"][0])
        parts = (weights.get(name + suffix, zeros) for name in _NAMES)
        sweeps.append(SweepWeights(*(reorder_gates(part.T, ours, theirs, 0) for part in parts)))
    return sweeps


def from_sweeps(node: Node, sweeps: Sequence[Sequence[Array]], framework: str) -> Tensors:
    """The inverse of `to_sweeps`. Biases that the node lacks are dropped, or may be left out.

    Each of two biases gets the whole gradient, so that of one bias is `bias_ih`'s, not the sum.
    """
    ours, theirs = _orders(node, framework)
    return {
        name + suffix: reorder_gates(sweep[number].T, theirs, ours)
        for suffix, sweep in zip(_suffixes(node), sweeps, strict=True)
        for number, name in enumerate(_NAMES[: 2 + node.options["biases"]])
    }


def pack(sweeps: Sequence[SweepWeights]) -> Array:
    """One flat cuDNN-style buffer: every sweep's two matrices, then every sweep's two biases."""
    matrices = [matrix for sweep in sweeps for matrix in sweep[:2]]
    biases = [bias for sweep in sweeps for bias in sweep[2:]]
    return np.concatenate([part.ravel() for part in matrices + biases])


def unpack(flat: Array, like: Sequence[SweepWeights]) -> list[SweepWeights]:
    """Cut a flat buffer, or its gradient, into sweeps with the shapes of `like`."""
    size = sum(part.size for sweep in like for part in sweep)
    if flat.shape != (size,):
        raise ValueError(f"the buffer has shape {list(flat.shape)}, but the weights need [{size}]")
    start = 0

    def take(part: Array) -> Array:
        nonlocal start
        start += part.size
        return flat[start - part.size : start].reshape(part.shape)

    matrices = [(take(sweep.weight_ih), take(sweep.weight_hh)) for sweep in like]
    biases = [(take(sweep.bias_ih), take(sweep.bias_hh)) for sweep in like]
    return [SweepWeights(*m, *b) for m, b in zip(matrices, biases, strict=True)]


def _orders(node: Node, framework: str) -> tuple[str, str]:
    if framework not in GATE_ORDERS:
        raise ValueError(f"unknown framework {framework!r}; known: {', '.join(GATE_ORDERS)}")
    if node.op not in _CUDNN:
        raise ValueError(f"{node.op} is not a recurrent op")
    return GATE_ORDERS["keras"][node.op], GATE_ORDERS[framework][node.op]


def _suffixes(node: Node) -> list[str]:
    layers = sweep_suffixes(node.options["layers"], node.options["direction"])
    return [suffix for layer in layers for suffix in layer]
