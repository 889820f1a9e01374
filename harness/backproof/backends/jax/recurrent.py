"""The recurrent ops, from `flax.linen.RNN` and `Bidirectional`.

Each layer of a stack is compiled by itself, so that cases of any depth share programs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from backproof.backends.jax.activations import Function, activation
from backproof.backends.jax.cells import CELLS
from backproof.backends.jax.layer import JaxLayer
from backproof.backends.jax.passes import Passes
from backproof.model.spec import Node
from backproof.ops import OPS
from backproof.ops.recurrent import sweep_suffixes
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors


class _Settings(NamedTuple):
    """What a layer's program depends on, apart from shapes and dtypes."""

    op: str
    activation: Function
    gate: Function | None
    direction: str
    time_major: bool
    keep_order: bool = True


class Stack(JaxLayer):
    def __init__(self, node: Node, dtype: str, effort: str) -> None:
        super().__init__(node, dtype, effort)
        self.options = o = node.options
        if not o.get("reset_after", True):
            raise Unsupported("Flax's GRU resets only after the product")
        self.cell = CELLS[node.op]
        self.carries = OPS[node.op].carries
        self.suffixes = sweep_suffixes(o["layers"], o["direction"])
        gate = activation(o["gate_activation"]) if "gate_activation" in o else None
        inner = _Settings(
            node.op, activation(o["activation"]), gate, o["direction"], o["time_major"]
        )
        top = inner._replace(keep_order=o["output_order"] == "input")
        self.settings = [*[inner] * (o["layers"] - 1), top]

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.layers: list[Passes] = []

        def compile_and_apply(*arguments: Any) -> Tensors:
            self.layers.append(Passes(self.effort, _apply, *arguments))
            return self.layers[-1].outputs

        return self._climb(inputs, weights, training, compile_and_apply, np.concatenate)

    def trace(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return self._climb(inputs, weights, training, _apply, jnp.concatenate)

    def _climb(
        self,
        inputs: Tensors,
        weights: Tensors,
        training: bool,
        apply: Callable[..., Tensors],
        concatenate: Callable[..., Array],
    ) -> Tensors:
        o = self.options
        self._refuse_what_flax_lacks("lengths" in inputs, training)
        x = inputs["x"]
        batch = x.shape[1 if o["time_major"] else 0]
        zeros = np.zeros((sum(map(len, self.suffixes)), batch, o["units"]), x.dtype)
        states = self._by_layer({port: inputs.get(port, zeros) for port in self.carries})
        self.masks = inputs["dropout_mask"] if training and o["dropout"] else None
        self.names = weights.keys()
        outputs = []
        for depth, ends in enumerate(self.suffixes):
            params = [self.cell.to_params(weights, end) for end in ends]
            real = (self._drop(x, depth), states[depth], params)
            outputs.append(apply(self.settings[depth], real, inputs.get("lengths")))
            x = outputs[-1]["y"]
        if not o["return_sequences"]:
            x = concatenate(list(outputs[-1]["h_n"]), axis=-1)
        final = {
            name: concatenate([layer[name] for layer in outputs]) for name in self.carries.values()
        }
        return {"y": x, **final}

    def backward(self, upstream: Tensors) -> Tensors:
        seeds = self._by_layer({name: value for name, value in upstream.items() if name != "y"})
        if "y" in upstream and self.options["return_sequences"]:
            seeds[-1]["y"] = upstream["y"]
        elif "y" in upstream:
            last = np.stack(np.split(upstream["y"], len(self.suffixes[-1]), axis=-1))
            seeds[-1]["h_n"] = seeds[-1].get("h_n", 0) + last
        found: Tensors = {}
        states: list[Tensors] = []
        for depth in reversed(range(len(self.layers))):
            dx, state, params = self.layers[depth].backward(seeds[depth])
            if depth:
                seeds[depth - 1]["y"] = self._drop(dx, depth)
            states.insert(0, state)
            for end, gradients in zip(self.suffixes[depth], params, strict=True):
                found |= self.cell.from_gradients(gradients, end)
        initial = {port: np.concatenate([state[port] for state in states]) for port in self.carries}
        return {"x": dx, **initial, **{name: found[name] for name in self.names}}

    def _refuse_what_flax_lacks(self, padded: bool, training: bool) -> None:
        if training and self.options["recurrent_dropout"]:
            raise Unsupported("Flax's cells have no recurrent dropout")
        if padded and self.options["padded_output"] == "repeat":
            raise Unsupported("Flax does not repeat the last output in the padding")
        if padded and self.options["output_order"] == "processing":
            raise Unsupported("Flax's processing order leaves the padding at the end")

    def _by_layer(self, states: Tensors) -> list[Tensors]:
        count = len(self.suffixes)
        return [
            {name: np.split(value, count)[depth] for name, value in states.items()}
            for depth in range(count)
        ]

    def _drop(self, x: Array, depth: int) -> Array:
        """Dropout on a layer's input, or on its gradient. `nn.Dropout` takes no given mask."""
        if self.masks is None or not depth:
            return x
        kept: Array = x * self.masks[depth - 1] / (1 - self.options["dropout"])
        return kept.astype(x.dtype)


def _apply(settings: _Settings, real: Any, lengths: Any) -> dict[str, Any]:
    """One layer. Its states are `[directions, batch, units]`, with `params` for each direction."""
    x, states, params = real
    h0 = states["h0"]
    carries = list(zip(states["c0"], h0, strict=True) if "c0" in states else h0)

    def rnn(**arguments: bool) -> Any:
        gate = {"gate_fn": settings.gate} if settings.gate else {}
        cell = CELLS[settings.op].module(h0.shape[-1], activation_fn=settings.activation, **gate)
        return nn.RNN(cell, **arguments)

    shared = {"seq_lengths": lengths, "time_major": settings.time_major, "return_carry": True}
    if settings.direction == "bidirectional":
        both = {"forward_rnn": {"cell": params[0]}, "backward_rnn": {"cell": params[1]}}
        layer = nn.Bidirectional(rnn(), rnn())
        final, y = layer.apply({"params": both}, x, initial_carry=carries, **shared)
    else:
        layer = rnn(reverse=settings.direction == "reverse", keep_order=settings.keep_order)
        last, y = layer.apply(
            {"params": {"cell": params[0]}}, x, initial_carry=carries[0], **shared
        )
        final = [last]

    if lengths is not None:
        # Flax runs on through the padding and leaves those outputs to its caller to mask.
        valid = jnp.arange(x.shape[0 if settings.time_major else 1]) < lengths[:, None]
        y = jnp.where((valid.T if settings.time_major else valid)[..., None], y, 0)
    if "c0" in states:
        c_n, h_n = zip(*final, strict=True)
        return {"y": y, "h_n": jnp.stack(h_n), "c_n": jnp.stack(c_n)}
    return {"y": y, "h_n": jnp.stack(final)}
