"""The recurrent ops, from `flax.linen.RNN` and `Bidirectional`."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn

from backproof.backends.jax.activations import activation
from backproof.backends.jax.cells import CELLS
from backproof.ops.recurrent import GRU, Gated, Recurrent, sweep_suffixes
from backproof.system.errors import Unsupported


def stack(o: Recurrent, x: Any, lengths: Any = None, **given: Any) -> dict[str, Any]:
    """`given` has the weights, and any initial states and masks."""
    if isinstance(o, GRU) and not o.reset_after:
        raise Unsupported("Flax's GRU resets only after the product")
    if "recurrent_mask" in given:
        raise Unsupported("Flax's cells have no recurrent dropout")
    if lengths is not None and o.padded_output == "repeat":
        raise Unsupported("Flax does not repeat the last output in the padding")
    if lengths is not None and o.output_order == "processing":
        raise Unsupported("Flax's processing order leaves the padding at the end")

    suffixes = sweep_suffixes(o.layers, o.direction)
    zeros = jnp.zeros((sum(map(len, suffixes)), x.shape[int(o.time_major)], o.units), x.dtype)
    h0, c0 = (given.get(port, zeros) for port in ("h0", "c0"))
    carries = list(zip(c0, h0, strict=True) if "c0" in o.carries else h0)
    final: list[Any] = []
    for depth, ends in enumerate(suffixes):
        if depth and "dropout_mask" in given:  # `nn.Dropout` takes no given mask.
            x = x * given["dropout_mask"][depth - 1] / (1 - o.dropout)
        params = [{"cell": CELLS[type(o)].to_params(given, end)} for end in ends]
        initial = carries[len(final) : len(final) + len(ends)]
        x, last = _layer(o, x, initial, params, lengths, top=depth == o.layers - 1)
        final += last

    c_n, h_n = zip(*final, strict=True) if "c0" in o.carries else (None, final)
    y = x if o.return_sequences else jnp.concatenate(h_n[-len(ends) :], axis=-1)
    return {"y": y, "h_n": jnp.stack(h_n)} | ({"c_n": jnp.stack(c_n)} if c_n else {})


def _layer(
    o: Recurrent, x: Any, carries: list[Any], params: list[Any], lengths: Any, *, top: bool
) -> tuple[Any, list[Any]]:
    """One layer, with a carry and parameters for each of its directions."""

    def rnn(**arguments: bool) -> Any:
        gate = {"gate_fn": activation(o.gate_activation)} if isinstance(o, Gated) else {}
        cell = CELLS[type(o)].module(o.units, activation_fn=activation(o.activation), **gate)
        return nn.RNN(cell, **arguments)

    shared = {"seq_lengths": lengths, "time_major": o.time_major, "return_carry": True}
    if o.direction == "bidirectional":
        both = {"forward_rnn": params[0], "backward_rnn": params[1]}
        layer = nn.Bidirectional(rnn(), rnn())
        final, y = layer.apply({"params": both}, x, initial_carry=carries, **shared)
    else:
        keep_order = not top or o.output_order == "input"
        layer = rnn(reverse=o.direction == "reverse", keep_order=keep_order)
        last, y = layer.apply({"params": params[0]}, x, initial_carry=carries[0], **shared)
        final = [last]

    if lengths is not None:
        # Flax runs on through the padding and leaves those outputs to its caller to mask.
        valid = jnp.arange(x.shape[0 if o.time_major else 1]) < lengths[:, None]
        y = jnp.where((valid.T if o.time_major else valid)[..., None], y, 0)
    return y, list(final)
