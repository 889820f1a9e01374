"""Flax's recurrent cells, and where each keeps a sweep's weights.

A cell has one `Dense` for each gate on the input, and one on the state. Mostly just one of the
two has a bias. The case's two biases are only ever added to each other there, so that one holds
their sum. In the GRU's candidate the reset gate comes between them, and there Flax has both.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
from flax import linen as nn

from backproof.ops.recurrent import GRU, LSTM, RNN
from backproof.tensors.arrays import Tensors

Params: TypeAlias = dict[str, Tensors]


class Cell(NamedTuple):
    module: Any
    gates: tuple[str, ...]
    """Flax's names in the case's order. `i` or `h` before one names its `Dense`."""
    biased: tuple[str, ...]
    """The `Dense` layers that have a bias."""

    def to_params(self, weights: Mapping[str, Any], suffix: str) -> Params:
        """One sweep's weights as the cell's parameters. A bias that the case lacks is zeros."""
        kernel = weights[f"kernel{suffix}"]
        zeros = jnp.zeros(kernel.shape[1], kernel.dtype)
        params: Params = {}
        for name, (side, part) in _PLACES.items():
            blocks = jnp.split(weights.get(name + suffix, zeros), len(self.gates), axis=-1)
            for gate, block in zip(self.gates, blocks, strict=True):
                held = params.setdefault(self._holder(side, gate, part), {})
                held[part] = held[part] + block if part in held else block
        return params

    def _holder(self, side: str, gate: str, part: str) -> str:
        if part == "bias" and side + gate not in self.biased:
            side = "h" if side == "i" else "i"
        return side + gate


_PLACES = {
    "kernel": ("i", "kernel"),
    "recurrent_kernel": ("h", "kernel"),
    "bias": ("i", "bias"),
    "recurrent_bias": ("h", "bias"),
}

CELLS: dict[type, Cell] = {
    RNN: Cell(nn.SimpleCell, ("",), biased=("i",)),
    LSTM: Cell(nn.OptimizedLSTMCell, ("i", "f", "g", "o"), biased=("hi", "hf", "hg", "ho")),
    GRU: Cell(nn.GRUCell, ("z", "r", "n"), biased=("iz", "ir", "in", "hn")),
}
