"""Mix-ups of how frameworks arrange a recurrent layer's weights: gate orders and biases."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from backproof.backends.numpy.cells import ALL, Cell, LSTMCell
from backproof.backends.numpy.recurrent import Recurrent
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend, Mechanism, injecting
from backproof.layouts import reorder_gates
from backproof.model.case import Case
from backproof.model.options import op_of
from backproof.ops import recurrent
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import select, weight_of


def _gates_reordered(kind: type[recurrent.Gated], source: str, target: str) -> Mechanism:
    """Takes the weights' gates to be in the order `source`, and converts them to `target`."""

    class Reordered(Recurrent):
        def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
            self.names = list(weights)
            reordered = {k: reorder_gates(weights[k], source, target) for k in self.names}
            return super().forward(inputs, reordered, training)

        def backward(self, upstream: Tensors) -> Tensors:
            grads = super().backward(upstream)
            return grads | {k: reorder_gates(grads[k], target, source) for k in self.names}

    return injecting(Reordered, kind)


class ForgetBiasAdded(LSTMCell):
    def project(self, x: Array) -> Array:
        z_i, z_f, z_g, z_o = self.split(super().project(x))
        return self.join(z_i, z_f + 1, z_g, z_o)


class RecurrentBiasIgnored(Cell):
    def load(self, weights: Tensors) -> Tensors:
        return weights | {"recurrent_bias": np.zeros_like(weights["bias"])}

    def accumulate(self, name: str, term: Array, gates: slice = ALL) -> None:
        if name != "recurrent_bias":
            super().accumulate(name, term, gates)


class BiasLoadedTwice(Cell):
    def load(self, weights: Tensors) -> Tensors:
        return weights | {"recurrent_bias": weights["bias"]}


class BiasGradientsSummed(Cell):
    def accumulate(self, name: str, term: Array, gates: slice = ALL) -> None:
        super().accumulate("bias" if name == "recurrent_bias" else name, term, gates)


class SpareBiasTrained(FaultyBackend):
    """Gives each layer with one bias a second that starts at zero, and does not report it."""

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        single = [node.name for node in case.nodes if _one_bias(op_of(node))]
        nodes = tuple(
            replace(node, options=node.options | {"biases": 2}) if node.name in single else node
            for node in case.nodes
        )
        spares = {
            f"{node}/weight/recurrent_{name}": 0 * value
            for node in single
            for name, value in select(case.initial, node, "weight").items()
            if name.startswith("bias")
        }
        for step in super().run(replace(case, nodes=nodes, initial=case.initial | spares), dtype):
            yield {name: value for name, value in step.items() if weight_of(name) not in spares}


def _one_bias(op: object) -> bool:
    return isinstance(op, recurrent.Recurrent) and op.biases == 1


FAULTS = (
    Fault(
        id="lstm-gates-read-as-iofc",
        explanation="The weights' four blocks are read as i, o, f, c. They are i, f, c, o.",
        hint="Reorder the blocks for your kernel, and the gradients back: see backproof.layouts.",
        source="The gate order of ONNX",
        **_gates_reordered(recurrent.LSTM, "iofc", "ifco"),
    ),
    Fault(
        id="lstm-gates-converted-to-iofc",
        explanation="The weights' blocks are rearranged to i, o, f, c for a kernel that reads "
        "i, f, c, o.",
        hint="Drop the conversion: Keras, PyTorch, Paddle and cuDNN share the cases' order.",
        source="The gate order of ONNX",
        **_gates_reordered(recurrent.LSTM, "ifco", "iofc"),
    ),
    Fault(
        id="lstm-gates-read-as-ifoc",
        explanation="The weights' four blocks are read as i, f, o, c. They are i, f, c, o.",
        hint="Swap the last two blocks for your kernel, and the gradients back.",
        source="The gate order of Caffe",
        **_gates_reordered(recurrent.LSTM, "ifoc", "ifco"),
    ),
    Fault(
        id="lstm-gates-read-as-icfo",
        explanation="The weights' four blocks are read as i, c, f, o. They are i, f, c, o.",
        hint="Swap the middle two blocks for your kernel, and the gradients back.",
        source="The gate order of TensorFlow 1's LSTM cells",
        **_gates_reordered(recurrent.LSTM, "icfo", "ifco"),
    ),
    Fault(
        id="lstm-forget-bias-added",
        explanation="The forget gate's argument is too large by 1.",
        hint="The case's bias is the whole bias. Set the kernel's forget_bias to 0.",
        source="The forget_bias of TensorFlow 1's LSTM cells",
        **injecting(ForgetBiasAdded, recurrent.LSTM),
    ),
    Fault(
        id="gru-gates-read-as-rzh",
        explanation="The update and reset gates have each other's weights.",
        hint="The cases' blocks are z, r, h. Swap the first two for a kernel that reads r, z, h.",
        source="The gate order of cuDNN, PyTorch and Paddle",
        **_gates_reordered(recurrent.GRU, "rzh", "zrh"),
    ),
    Fault(
        id="rnn-recurrent-bias-ignored",
        explanation="Of a layer's two biases, only the first is used.",
        hint="Add recurrent_bias to h @ U, or declare biases=2 unsupported.",
        source="The single bias of Keras's cells",
        **injecting(RecurrentBiasIgnored, recurrent.Recurrent, lambda op: op.biases == 2),
    ),
    Fault(
        id="rnn-single-bias-added-twice",
        explanation="A layer's only bias is loaded into both biases of the kernel.",
        hint="Load it as the input bias, and fill the recurrent bias with zeros.",
        source="The two biases of cuDNN, PyTorch, Paddle and ONNX",
        **injecting(BiasLoadedTwice, recurrent.Recurrent, _one_bias),
    ),
    Fault(
        id="rnn-bias-gradients-summed",
        explanation="The gradient of a layer's only bias is the sum of those of the kernel's two.",
        hint="Each of two biases gets the whole gradient, so report the input bias's alone.",
        source="The two biases of cuDNN, PyTorch, Paddle and ONNX",
        **injecting(BiasGradientsSummed, recurrent.Recurrent, _one_bias, backward=True),
    ),
    Fault(
        id="rnn-spare-bias-trained",
        explanation="A layer with one bias has a second that starts at zero and is trained too, "
        "so their sum moves twice as fast.",
        hint="Keep the spare recurrent bias out of the optimizer.",
        source="The two biases of cuDNN, PyTorch, Paddle and ONNX",
        applies=both(uses(recurrent.Recurrent, _one_bias), lambda case: case.optimizer is not None),
        backend=SpareBiasTrained,
    ),
)
