"""The recurrent layers, as one ONNX `RNN`, `LSTM` or `GRU` node for each layer of the stack."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from backproof.backends.onnxruntime.activations import ACTIVATIONS
from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer
from backproof.layouts import SweepWeights, to_sweeps
from backproof.ops import recurrent
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors

BEFORE_FIRST = np.iinfo(np.int64).min


class Recurrent(OnnxLayer[recurrent.Recurrent]):
    """Works time-major, the only layout that the runtime has."""

    def activations(self) -> list[str]:
        """The `activations` attribute for one direction."""
        op = self.op
        if isinstance(op, recurrent.LSTM):
            return [op.gate_activation, op.activation, op.activation]
        if isinstance(op, recurrent.GRU):
            return [op.gate_activation, op.activation]
        return [op.activation]

    @property
    def directions(self) -> int:
        return 2 if self.op.direction == "bidirectional" else 1

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        op = self.op
        if op.recurrent_dropout and training:
            raise Unsupported("ONNX has no dropout on the recurrent state")
        lengths = ""
        if "lengths" in graph.inputs:
            if op.padded_output == "repeat":
                raise Unsupported("ONNX pads outputs with zeros, not with the latest output")
            lengths = graph.add("Cast", "lengths", to=onnx.TensorProto.INT32)

        sweeps, attributes = to_sweeps(self.node, weights, "onnx"), self.attributes()
        width = self.directions * op.units
        y, finals = self.swap(graph, "x"), []
        for layer in range(op.layers):
            if layer and op.dropout and training:
                y = self.drop(graph, y, layer - 1)
            start, stop = layer * self.directions, (layer + 1) * self.directions
            initial = [graph.slice(k, start, stop) if k in graph.inputs else "" for k in op.carries]
            inputs = (y, *self.stack(sweeps[start:stop]), lengths, *initial)
            y, *final = graph.add_many(
                self.node.op.upper(), 1 + len(initial), *inputs, **attributes
            )
            y = graph.reshape(graph.add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, width])
            finals.append(final)

        outputs = {
            name: graph.add("Concat", *(final[index] for final in finals), axis=0)
            for index, name in enumerate(op.carries.values())
        }
        if not op.return_sequences:
            top = graph.add("Transpose", finals[-1][0], perm=[1, 0, 2])
            return {"y": graph.reshape(top, [0, width]), **outputs}
        if op.output_order == "processing":
            y = graph.slice(y, -1, BEFORE_FIRST, -1)
        return {"y": self.swap(graph, y), **outputs}

    def attributes(self) -> dict[str, Any]:
        functions = [ACTIVATIONS[name] for name in self.activations()] * self.directions
        attributes: dict[str, Any] = {
            "hidden_size": self.op.units,
            "direction": self.op.direction,
            "activations": [name for name, _ in functions],
        }
        if isinstance(self.op, recurrent.GRU):
            attributes["linear_before_reset"] = int(self.op.reset_after)
        # Only the functions that have parameters consume them.
        for key in ("alpha", "beta"):
            if values := [parameters[key] for _, parameters in functions if parameters]:
                attributes[f"activation_{key}"] = values
        return attributes

    def stack(self, sweeps: Sequence[SweepWeights]) -> list[Array | str]:
        """One layer's `W`, `R` and `B`."""
        w, r, *biases = (np.stack(parts) for parts in zip(*sweeps, strict=True))
        return [w, r, np.concatenate(biases, axis=1) if self.op.biases else ""]

    def drop(self, graph: Builder, y: str, row: int) -> str:
        """The `Dropout` op would draw its own mask."""
        mask = self.swap(graph, graph.add("Gather", "dropout_mask", np.array(row, np.int64)))
        keep = np.array(1 - self.op.dropout, self.dtype)
        return graph.add("Div", graph.add("Mul", y, mask), keep)

    def swap(self, graph: Builder, sequence: str) -> str:
        """Between the node's layout and time-major, in either direction."""
        if self.op.time_major:
            return sequence
        return graph.add("Transpose", sequence, perm=[1, 0, 2])
