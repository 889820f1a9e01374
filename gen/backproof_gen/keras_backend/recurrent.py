"""The recurrent ops, from Keras's SimpleRNN, LSTM, GRU and Bidirectional."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from backproof.ops.recurrent import GRU, Gated, Recurrent, sweep_suffixes
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.activations import activation
from backproof_gen.keras_backend.framework import Named, Tensor, keras, ops


def _kind(op: Recurrent) -> Any:
    """Keras's class, with the arguments that only it takes."""
    if not isinstance(op, Gated):
        return keras.layers.SimpleRNN
    gates = {"recurrent_activation": activation(op.gate_activation), "use_cudnn": False}
    if isinstance(op, GRU):
        return partial(keras.layers.GRU, reset_after=op.reset_after, **gates)
    return partial(keras.layers.LSTM, unit_forget_bias=False, **gates)


class Stack:
    """One Keras layer for each layer of the op."""

    def __init__(self, op: Recurrent, shapes: Mapping[str, Shape], dtype: str) -> None:
        self.op = op
        self.suffixes = sweep_suffixes(op.layers, op.direction)
        self.layers = []
        for depth, ends in enumerate(self.suffixes):
            sequences = op.return_sequences or depth < op.layers - 1
            layer = _kind(op)(
                op.units,
                activation=activation(op.activation),
                use_bias=op.biases > 0,
                recurrent_dropout=op.recurrent_dropout,
                go_backwards=op.direction == "reverse",
                return_sequences=sequences,
                return_state=True,
                # Without sequences, this would zero the last output of a short sample.
                zero_output_for_mask=sequences and op.padded_output == "zeros",
                # Each call brings its weights, so the cheapest initial values will do.
                kernel_initializer="zeros",
                recurrent_initializer="zeros",
                dtype=dtype,
            )
            if op.direction == "bidirectional":
                layer = keras.layers.Bidirectional(layer, dtype=layer.dtype_policy)
            layer.build((None, None, shapes[f"kernel{ends[0]}"][0]))
            self.layers.append(layer)

    def __call__(self, inputs: Named, weights: Named, training: bool) -> Named:
        op = self.op
        x = self._swap_if_time_major(inputs["x"])
        batch, time, _ = x.shape
        valid = None
        if "lengths" in inputs:
            lengths = inputs["lengths"]
            valid = ops.arange(time, dtype=lengths.dtype) < ops.expand_dims(lengths, 1)
        directions = len(self.suffixes[0])
        zeros = ops.zeros((op.layers * directions, batch, op.units), x.dtype)
        initial = [ops.unstack(inputs.get(port, zeros)) for port in op.carries]

        # Keras lists states sweep by sweep: h, or h and c.
        final: list[Tensor] = []
        for depth, (layer, ends) in enumerate(zip(self.layers, self.suffixes, strict=True)):
            rows = range(depth * directions, (depth + 1) * directions)
            if training and op.dropout and depth:
                x = x * self._swap_if_time_major(inputs["dropout_mask"][depth - 1])
                x = x / (1 - op.dropout)
            if training and op.recurrent_dropout:
                for row, cell in zip(rows, _cells(layer), strict=True):
                    _give_mask(cell, inputs["recurrent_mask"][row] / (1 - op.recurrent_dropout))
            with warnings.catch_warnings():
                # Keras means that the output carries no mask. Each layer here is given its own.
                warnings.filterwarnings("ignore", ".*does not support masking")
                (x, *states), _ = layer.stateless_call(
                    [value for end in ends for value in _cell_weights(op, weights, end)],
                    layer.non_trainable_variables,
                    x,
                    initial_state=[state[row] for row in rows for state in initial],
                    mask=valid,
                    training=training,
                )
            final += states
            as_processed = op.output_order == "processing" and depth == op.layers - 1
            if op.direction == "reverse" and layer.return_sequences and not as_processed:
                x = ops.flip(x, axis=1)

        outputs = {"y": self._swap_if_time_major(x) if op.return_sequences else x}
        for number, name in enumerate(op.carries.values()):
            outputs[name] = ops.stack(final[number :: len(op.carries)])
        return outputs

    def _swap_if_time_major(self, sequence: Tensor) -> Tensor:
        return ops.transpose(sequence, (1, 0, 2)) if self.op.time_major else sequence


def _cells(layer: Any) -> list[Any]:
    if isinstance(layer, keras.layers.Bidirectional):
        return [layer.forward_layer.cell, layer.backward_layer.cell]
    return [layer.cell]


def _give_mask(cell: Any, mask: Tensor) -> None:
    """A cell draws a mask only if it holds none, and its layer clears it after each call."""
    gates = getattr(cell, "dropout_mask_count", None)
    cell._recurrent_dropout_mask = [mask] * gates if gates else mask


def _cell_weights(op: Recurrent, weights: Named, end: str) -> list[Tensor]:
    """One sweep's weights in Keras's order. Only a reset-after GRU keeps two biases apart."""
    kernels = [weights[f"kernel{end}"], weights[f"recurrent_kernel{end}"]]
    if not op.biases:
        return kernels
    bias = weights[f"bias{end}"]
    second = weights[f"recurrent_bias{end}"] if op.biases == 2 else ops.zeros_like(bias)
    apart = isinstance(op, GRU) and op.reset_after
    return [*kernels, ops.stack([bias, second]) if apart else bias + second]
