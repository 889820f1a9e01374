"""The recurrent layers: sweeps side by side and on top of each other."""

import numpy as np

from backproof.backends.numpy.cells import Cell, GRUCell, LSTMCell, RNNCell
from backproof.backends.numpy.layer import NumpyLayer
from backproof.backends.numpy.sweep import Sweep
from backproof.ops.recurrent import sweep_suffixes
from backproof.tensors.arrays import Array, Tensors

WEIGHTS = ("kernel", "recurrent_kernel", "bias", "recurrent_bias")


class Recurrent(NumpyLayer):
    """Works time-major. `row` numbers the sweeps as the first axis of the states does."""

    cell: type[Cell]
    sweep: type[Sweep] = Sweep
    states: tuple[str, ...] = ("h",)

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        options = self.options
        x = self.swap(inputs["x"])
        time, batch, _ = x.shape
        self.valid = np.arange(time)[:, None] < inputs.get("lengths", np.full(batch, time))
        self.suffixes = sweep_suffixes(options["layers"], options["direction"])
        self.directions = len(self.suffixes[0])
        self.zeros = np.zeros(
            (options["layers"] * self.directions, batch, options["units"]), x.dtype
        )
        initial = [inputs.get(f"{name}0", self.zeros) for name in self.states]

        self.sweeps: list[Sweep] = []
        self.keeps: dict[int, Array] = {}
        final = []
        for layer, suffixes in enumerate(self.suffixes):
            if layer and training and options["dropout"]:
                mask = self.swap(inputs["dropout_mask"][layer - 1])
                self.keeps[layer] = mask / (1 - options["dropout"])
                x = self.m.round(x * self.keeps[layer])
            outputs = []
            for suffix in suffixes:
                row = len(self.sweeps)
                keep: Array | float = 1.0
                if training and options["recurrent_dropout"]:
                    keep = inputs["recurrent_mask"][row] / (1 - options["recurrent_dropout"])
                self.sweeps.append(self.make_sweep(suffix, weights, keep))
                y, state = self.sweeps[row].forward(x, tuple(state[row] for state in initial))
                outputs.append(y)
                final.append(state)
            x = np.concatenate(outputs, axis=2)

        results = {
            f"{name}_n": np.stack([s[i] for s in final]) for i, name in enumerate(self.states)
        }
        if options["return_sequences"]:
            return {"y": self.swap(self.order(x)), **results}
        return {"y": np.concatenate(results["h_n"][-self.directions :], axis=1), **results}

    def backward(self, upstream: Tensors) -> Tensors:
        dfinal = [upstream.get(f"{name}_n", self.zeros).copy() for name in self.states]
        dy = np.zeros(
            (*self.valid.shape, self.directions * self.options["units"]), self.zeros.dtype
        )
        if "y" in upstream and self.options["return_sequences"]:
            dy = self.order(self.swap(upstream["y"]))
        elif "y" in upstream:
            dfinal[0][-self.directions :] += np.stack(np.split(upstream["y"], self.directions, 1))

        grads = {f"{name}0": self.zeros.copy() for name in self.states}
        for layer, suffixes in reversed(list(enumerate(self.suffixes))):
            dxs = []
            for direction, part in enumerate(np.split(dy, self.directions, axis=2)):
                row = layer * self.directions + direction
                sweep = self.sweeps[row]
                dx, dinitial = sweep.backward(part, tuple(dstate[row] for dstate in dfinal))
                dxs.append(dx)
                for name, dstate in zip(self.states, dinitial, strict=True):
                    grads[f"{name}0"][row] = dstate
                for name in self.weight_names():
                    grads[name + suffixes[direction]] = sweep.cell.grads[name]
            dy = self.m.round(sum(dxs) * self.keeps.get(layer, np.ones((), dy.dtype)))
        return {"x": self.swap(dy), **grads}

    def make_sweep(self, suffix: str, weights: Tensors, keep: Array | float) -> Sweep:
        own = {name: weights[name + suffix] for name in self.weight_names()}
        return self.sweep(
            self.cell(self.options, own, keep, self.m),
            self.valid,
            reverse=self.options["direction"] == "reverse" or suffix.endswith("_reverse"),
            repeat=self.options["padded_output"] == "repeat",
        )

    def weight_names(self) -> tuple[str, ...]:
        return WEIGHTS[: 2 + self.options["biases"]]

    def swap(self, sequence: Array) -> Array:
        """Between the node's layout and time-major, in either direction."""
        return sequence if self.options["time_major"] else sequence.swapaxes(0, 1)

    def order(self, sequence: Array) -> Array:
        """Between input order and the node's output order, in either direction."""
        return sequence[::-1] if self.options["output_order"] == "processing" else sequence


class RNN(Recurrent):
    cell = RNNCell


class LSTM(Recurrent):
    cell = LSTMCell
    states = ("h", "c")


class GRU(Recurrent):
    cell = GRUCell
