"""Paddle's recurrent layers on the fused `rnn` kernel, and its cells for a reverse sweep."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import paddle

from backproof import layouts
from backproof.backends.paddle.module import Module, Values
from backproof.ops import recurrent
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Shape, Tensors


class Recurrent(Module[recurrent.Recurrent]):
    """A chain of stages: one fused layer for the whole stack where that can express the node."""

    fused: ClassVar[Any]
    cell: ClassVar[Any]

    def build(self, weights: Mapping[str, Shape]) -> None:
        self.arguments = self.cell_arguments()
        if self.op.padded_output == "repeat":
            raise Unsupported("Paddle's recurrent layers cannot repeat an output in the padding")
        if not self.op.biases:
            self.arguments |= {"bias_ih_attr": False, "bias_hh_attr": False}
        self.parts = layouts.SweepWeights._fields[: 4 if self.op.biases else 2]
        self.directions = 2 if self.op.direction == "bidirectional" else 1
        self.reverse = self.op.direction == "reverse"
        self.widths = [weights[f"kernel_l{layer}"][0] for layer in range(self.op.layers)]
        self.chains: dict[bool, list[Any]] = {}

    def cell_arguments(self) -> dict[str, Any]:
        gate = self.op.gate_activation if isinstance(self.op, recurrent.Gated) else None
        if (self.op.activation, gate) != ("tanh", "sigmoid"):
            raise Unsupported("Paddle's LSTM and GRU have fixed activations")
        return {}

    def stages(self, training: bool) -> list[Any]:
        # The fused kernel draws its own dropout mask, so a given one needs a stage for each layer.
        split = self.reverse or bool(training and self.op.dropout)
        if split not in self.chains:
            self.chains[split] = (
                [self.stage(width, 1) for width in self.widths]
                if split
                else [self.stage(self.widths[0], len(self.widths))]
            )
        return self.chains[split]

    def stage(self, features: int, layers: int) -> Any:
        units, time_major = self.op.units, self.op.time_major
        if self.reverse:
            cell = self.cell(features, units, **self.arguments)
            return paddle.nn.RNN(cell, is_reverse=True, time_major=time_major)
        return self.fused(
            features,
            units,
            num_layers=layers,
            direction=self.op.direction,
            time_major=time_major,
            dropout=self.op.dropout if layers > 1 else 0.0,
            **self.arguments,
        )

    def __call__(self, inputs: Values, training: bool) -> Values:
        if training and self.op.recurrent_dropout:
            raise Unsupported("Paddle's recurrent layers have no dropout on the state")
        stages = self.stages(training)
        y, lengths = inputs["x"], inputs.get("lengths")
        initial = self.initial_states(inputs)
        finals = []
        for number, stage in enumerate(stages):
            if number and training and self.op.dropout:
                # A static program would multiply by a Python number's float32 reciprocal.
                kept = paddle.full([], 1 - self.op.dropout, y.dtype)
                y = y * inputs["dropout_mask"][number - 1] / kept
            own = initial
            if len(stages) > 1:
                first = number * self.directions
                own = [state[first : first + self.directions] for state in initial]
            stage.train() if training else stage.eval()
            y, final = (self.run_cell if self.reverse else self.run)(stage, y, own, lengths)
            finals.append(final)
        outputs = {
            name: paddle.concat(rows) if len(rows) > 1 else rows[0]
            for name, rows in zip(self.op.carries.values(), zip(*finals, strict=True), strict=True)
        }
        if not self.op.return_sequences:
            y = paddle.concat(paddle.unbind(outputs["h_n"])[-self.directions :], axis=-1)
        elif self.op.output_order == "processing":
            y = paddle.flip(y, self.op.axes("x").index("time"))
        return {"y": y, **outputs}

    def initial_states(self, inputs: Values) -> list[Any]:
        """Paddle takes all the states or none."""
        states = [inputs.get(name) for name in self.op.carries]
        given = [state for state in states if state is not None]
        if not given:
            return []
        return [paddle.zeros_like(given[0]) if state is None else state for state in states]

    def run(self, stage: Any, x: Any, states: list[Any], lengths: Any) -> tuple[Any, list[Any]]:
        initial = states[0] if len(states) == 1 else tuple(states) or None
        y, final = stage(x, initial, lengths)
        return y, paddle.utils.flatten(final)

    def run_cell(
        self, stage: Any, x: Any, states: list[Any], lengths: Any
    ) -> tuple[Any, list[Any]]:
        y, final = self.run(stage, x, [state.squeeze(0) for state in states], lengths)
        if lengths is not None:
            # `nn.RNN` holds the state in the padding, and leaves masking `y` to its caller.
            time = x.shape[self.op.axes("x").index("time")]
            mask = paddle.nn.functional.sequence_mask(lengths, time, y.dtype)
            y = y * (mask.t() if self.op.time_major else mask).unsqueeze(-1)
        return y, [state.unsqueeze(0) for state in final]

    def parameters(self, training: bool) -> list[Any]:
        layers = (layer for stage in self.stages(training) for layer in stage.sublayers())
        cells = (layer for layer in layers if isinstance(layer, self.cell))
        return [getattr(cell, part) for cell in cells for part in self.parts]

    def to_paddle(self, weights: Tensors) -> list[Array]:
        sweeps = layouts.to_sweeps(self.node, weights, "paddle")
        return [part for sweep in sweeps for part in sweep[: len(self.parts)]]

    def from_paddle(self, gradients: Sequence[Array]) -> Tensors:
        size = len(self.parts)
        sweeps = [gradients[start : start + size] for start in range(0, len(gradients), size)]
        return layouts.from_sweeps(self.node, sweeps, "paddle")


class RNN(Recurrent):
    fused = paddle.nn.SimpleRNN
    cell = paddle.nn.SimpleRNNCell

    def cell_arguments(self) -> dict[str, Any]:
        if self.op.activation not in ("tanh", "relu"):
            raise Unsupported("Paddle's SimpleRNN has only tanh and relu")
        return {"activation": self.op.activation}


class LSTM(Recurrent):
    fused = paddle.nn.LSTM
    cell = paddle.nn.LSTMCell


class GRU(Recurrent):
    op: recurrent.GRU
    fused = paddle.nn.GRU
    cell = paddle.nn.GRUCell

    def cell_arguments(self) -> dict[str, Any]:
        if not self.op.reset_after:
            raise Unsupported("Paddle's GRU resets only after the product")
        return super().cell_arguments()
