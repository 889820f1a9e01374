"""The recurrent layers, on `torch.nn.RNN`, `LSTM` and `GRU`."""

from itertools import chain
from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.layouts import GATE_ORDERS, SweepWeights
from backproof.ops import recurrent as ops
from backproof.system.errors import Unsupported

WEIGHTS = {"kernel": (1, 0), "recurrent_kernel": (1, 0), "bias": (0,), "recurrent_bias": (0,)}


class Recurrent(TorchLayer):
    """One module runs the whole stack where it can. Otherwise each layer is a module.

    That is so with dropout, since a module draws its own masks, and with `reverse`, which
    PyTorch has only as the second half of a bidirectional layer. The first half then has zero
    weights, and its results are dropped.
    """

    op: ops.Recurrent
    kind: type[torch.nn.RNNBase]

    def cell_arguments(self) -> dict[str, Any]:
        assert isinstance(self.op, ops.Gated)
        if (self.op.activation, self.op.gate_activation) != ("tanh", "sigmoid"):
            raise Unsupported("PyTorch's LSTM and GRU have fixed activations")
        return {}

    def build(self, weights: Values) -> torch.nn.Module:
        op = self.op
        if op.recurrent_dropout:
            raise Unsupported("PyTorch has no dropout on the recurrent state")
        self.reverse = op.direction == "reverse"
        self.directions = 2 if op.direction == "bidirectional" else 1
        depth = 1 if self.reverse or op.dropout else op.layers
        ends = {"forward": [""], "reverse": ["_reverse"], "bidirectional": ["", "_reverse"]}
        parameters = [
            [
                f"{layer // depth}.{field}_l{layer % depth}{end}"
                for field in SweepWeights._fields[: 4 if op.biases else 2]
            ]
            for layer in range(op.layers)
            for end in ends[op.direction]
        ]
        suffixes = chain(*ops.sweep_suffixes(op.layers, op.direction))
        self.layouts = {
            weight + suffix: Layout(name, axes)
            for suffix, names in zip(suffixes, parameters, strict=True)
            for (weight, axes), name in zip(WEIGHTS.items(), names, strict=False)
        }
        return torch.nn.ModuleList(
            self.kind(
                len(weights[f"kernel_l{first}"]),
                op.units,
                num_layers=depth,
                bias=bool(op.biases),
                batch_first=not op.time_major,
                bidirectional=op.direction != "forward",
                **self.cell_arguments(),
                **self.factory,
            )
            for first in range(0, op.layers, depth)
        )

    def to_torch(self, weights: Values) -> Values:
        ours, theirs = self.op.gates, GATE_ORDERS["torch"][self.node.op]
        parameters: Values = {}
        for name, value in super().to_torch(weights).items():
            gates = dict(zip(ours, value.chunk(len(ours)), strict=True))
            parameters[name] = torch.cat([gates[gate] for gate in theirs])
            if self.op.biases == 1 and value.ndim == 1:
                parameters[name.replace("bias_ih", "bias_hh")] = torch.zeros_like(value)
        if self.reverse:
            parameters |= {
                name.removesuffix("_reverse"): torch.zeros_like(value)
                for name, value in parameters.items()
            }
        return parameters

    def call(self, inputs: Values) -> Values:
        op, y, lengths = self.op, inputs["x"], inputs.get("lengths")
        if lengths is not None and op.padded_output == "repeat":
            raise Unsupported("PyTorch pads outputs with a constant, not with the latest output")
        finals = []
        for number, initial in enumerate(self.initial_states(inputs)):
            if number and op.dropout and self.module.training:
                y = y * inputs["dropout_mask"][number - 1] / (1 - op.dropout)
            y, final = self.run(self.module[number], y, initial, lengths)
            finals.append(final)

        outputs = {
            name: torch.cat([final[index] for final in finals])
            for index, name in enumerate(op.carries.values())
        }
        if not op.return_sequences:
            y = torch.cat(outputs["h_n"][-self.directions :].unbind(), dim=1)
        elif op.output_order == "processing":
            y = y.flip(0 if op.time_major else 1)
        return {"y": y, **outputs}

    def initial_states(self, inputs: Values) -> list[list[torch.Tensor]]:
        """For each module its states, or none. An LSTM takes both of them or neither."""
        given = [inputs.get(port) for port in self.op.carries]
        like = next((state for state in given if state is not None), None)
        if like is None:
            return [[] for _ in self.module]
        states = [torch.zeros_like(like) if state is None else state for state in given]
        # cuDNN refuses a state that is not contiguous.
        chunks = [state.contiguous().chunk(len(self.module)) for state in states]
        return [list(own) for own in zip(*chunks, strict=True)]

    def run(
        self,
        module: torch.nn.RNNBase,
        x: torch.Tensor,
        initial: list[torch.Tensor],
        lengths: torch.Tensor | None,
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        if self.reverse:
            initial = [torch.cat([torch.zeros_like(state), state]) for state in initial]
        paired = len(self.op.carries) > 1
        hx = (tuple(initial) if paired else initial[0]) if initial else None
        if lengths is None:
            y, final = module(x, hx)
        else:
            first = module.batch_first
            packed = pack_padded_sequence(x, lengths.cpu(), first, enforce_sorted=False)
            y, final = module(packed, hx)
            y, _ = pad_packed_sequence(y, first, total_length=x.shape[1 if first else 0])
        states = list(final) if paired else [final]
        if self.reverse:
            return y[..., module.hidden_size :], [state[1:] for state in states]
        return y, states


class RNN(Recurrent):
    kind = torch.nn.RNN

    def cell_arguments(self) -> dict[str, Any]:
        if self.op.activation not in ("tanh", "relu"):
            raise Unsupported("PyTorch's RNN has only tanh and relu")
        return {"nonlinearity": self.op.activation}


class LSTM(Recurrent):
    kind = torch.nn.LSTM


class GRU(Recurrent):
    op: ops.GRU
    kind = torch.nn.GRU

    def cell_arguments(self) -> dict[str, Any]:
        if not self.op.reset_after:
            raise Unsupported("PyTorch's GRU resets after the product")
        return super().cell_arguments()
