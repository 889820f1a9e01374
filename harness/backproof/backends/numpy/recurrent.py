"""The recurrent layers: sweeps side by side and on top of each other."""

import numpy as np

from backproof.backends.numpy.cells import Cell, GRUCell, LSTMCell, RNNCell
from backproof.backends.numpy.layer import NumpyLayer
from backproof.backends.numpy.sweep import Sweep
from backproof.ops import recurrent
from backproof.tensors.arrays import Array, Tensors

WEIGHTS = ("kernel", "recurrent_kernel", "bias", "recurrent_bias")


class Recurrent(NumpyLayer[recurrent.Recurrent]):
    """Works time-major. `row` numbers the sweeps as the first axis of the states does."""

    cell: type[Cell]
    sweep: type[Sweep] = Sweep

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        op = self.op
        x = self.swap(inputs["x"])
        time, batch, _ = x.shape
        self.valid = np.arange(time)[:, None] < inputs.get("lengths", np.full(batch, time))
        self.suffixes = recurrent.sweep_suffixes(op.layers, op.direction)
        self.directions = len(self.suffixes[0])
        self.zeros = np.zeros((op.layers * self.directions, batch, op.units), x.dtype)
        initial = [inputs.get(name, self.zeros) for name in op.carries]

        self.sweeps: list[Sweep] = []
        self.keeps: dict[int, Array] = {}
        final = []
        for layer, suffixes in enumerate(self.suffixes):
            if layer and training and op.dropout:
                mask = self.swap(inputs["dropout_mask"][layer - 1])
                self.keeps[layer] = mask / (1 - op.dropout)
                x = self.fp.round(x * self.keeps[layer])
            outputs = []
            for suffix in suffixes:
                row = len(self.sweeps)
                keep: Array | float = 1.0
                if training and op.recurrent_dropout:
                    keep = inputs["recurrent_mask"][row] / (1 - op.recurrent_dropout)
                self.sweeps.append(self.make_sweep(suffix, weights, keep))
                y, state = self.sweeps[row].forward(x, tuple(state[row] for state in initial))
                outputs.append(y)
                final.append(state)
            x = np.concatenate(outputs, axis=2)

        results = {k: np.stack([s[i] for s in final]) for i, k in enumerate(op.carries.values())}
        if op.return_sequences:
            return {"y": self.swap(self.order(x)), **results}
        return {"y": np.concatenate(results["h_n"][-self.directions :], axis=1), **results}

    def backward(self, upstream: Tensors) -> Tensors:
        dfinal = [upstream.get(name, self.zeros).copy() for name in self.op.carries.values()]
        dy = np.zeros((*self.valid.shape, self.directions * self.op.units), self.zeros.dtype)
        if "y" in upstream and self.op.return_sequences:
            dy = self.order(self.swap(upstream["y"]))
        elif "y" in upstream:
            dfinal[0][-self.directions :] += np.stack(np.split(upstream["y"], self.directions, 1))

        grads = {name: self.zeros.copy() for name in self.op.carries}
        for layer, suffixes in reversed(list(enumerate(self.suffixes))):
            dxs = []
            for direction, part in enumerate(np.split(dy, self.directions, axis=2)):
                row = layer * self.directions + direction
                sweep = self.sweeps[row]
                dx, dinitial = sweep.backward(part, tuple(dstate[row] for dstate in dfinal))
                dxs.append(dx)
                for name, dstate in zip(self.op.carries, dinitial, strict=True):
                    grads[name][row] = dstate
                for name in self.weight_names():
                    grads[name + suffixes[direction]] = sweep.cell.grads[name]
            dy = self.fp.round(sum(dxs) * self.keeps.get(layer, np.ones((), dy.dtype)))
        return {"x": self.swap(dy), **grads}

    def make_sweep(self, suffix: str, weights: Tensors, keep: Array | float) -> Sweep:
        own = {name: weights[name + suffix] for name in self.weight_names()}
        return self.sweep(
            self.cell(self.op, own, keep, self.fp),
            self.valid,
            reverse=self.op.direction == "reverse" or suffix.endswith("_reverse"),
            repeat=self.op.padded_output == "repeat",
        )

    def weight_names(self) -> tuple[str, ...]:
        return WEIGHTS[: 2 + self.op.biases]

    def swap(self, sequence: Array) -> Array:
        """Between the node's layout and time-major, in either direction."""
        return sequence if self.op.time_major else sequence.swapaxes(0, 1)

    def order(self, sequence: Array) -> Array:
        """Between input order and the node's output order, in either direction."""
        return sequence[::-1] if self.op.output_order == "processing" else sequence


class RNN(Recurrent):
    cell = RNNCell


class LSTM(Recurrent):
    cell = LSTMCell


class GRU(Recurrent):
    cell = GRUCell
