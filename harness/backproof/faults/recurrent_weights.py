"""Mix-ups of how frameworks arrange a recurrent layer's weights: gate orders and biases."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.cells import ALL, Cell, LSTMCell
from backproof.backends.numpy.recurrent import GRU, LSTM, Recurrent
from backproof.faults.conditions import RECURRENT, Options, both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend, overriding
from backproof.layouts import reorder_gates
from backproof.model.case import Case
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import parse


class Reordered(Recurrent):
    """Takes the weights' columns to be in one order, and converts them to another."""

    orders: tuple[str, str]

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.names = list(weights)
        weights = {name: reorder_gates(value, *self.orders) for name, value in weights.items()}
        return super().forward(inputs, weights, training)

    def backward(self, upstream: Tensors) -> Tensors:
        grads, (source, target) = super().backward(upstream), self.orders
        return grads | {name: reorder_gates(grads[name], target, source) for name in self.names}


class ReadAsIOFC(Reordered, LSTM):
    orders = ("iofc", "ifco")


class ConvertedToIOFC(Reordered, LSTM):
    orders = ("ifco", "iofc")


class ReadAsIFOC(Reordered, LSTM):
    orders = ("ifoc", "ifco")


class ReadAsICFO(Reordered, LSTM):
    orders = ("icfo", "ifco")


class ReadAsRZH(Reordered, GRU):
    orders = ("rzh", "zrh")


class ForgetBiasAdded(LSTMCell):
    def project(self, x: Array) -> Array:
        z_i, z_f, z_g, z_o = self.split(super().project(x))
        return self.join(z_i, z_f + 1, z_g, z_o)


class RecurrentBiasIgnored(Cell):
    def __init__(
        self, options: Options, weights: Tensors, keep: Array | float, m: Arithmetic
    ) -> None:
        used = {name: value for name, value in weights.items() if name != "recurrent_bias"}
        super().__init__(options, used, keep, m)

    def accumulate(self, name: str, term: Array, gates: slice = ALL) -> None:
        if name != "recurrent_bias":
            super().accumulate(name, term, gates)


class BiasLoadedTwice(Cell):
    def __init__(
        self, options: Options, weights: Tensors, keep: Array | float, m: Arithmetic
    ) -> None:
        if _one_bias(options):
            weights = weights | {"recurrent_bias": weights["bias"]}
        super().__init__(options, weights, keep, m)


class BiasGradientsSummed(Cell):
    def accumulate(self, name: str, term: Array, gates: slice = ALL) -> None:
        if name == "recurrent_bias" and _one_bias(self.options):
            name = "bias"
        super().accumulate(name, term, gates)


class SpareBiasTrained(FaultyBackend):
    """Gives each layer with one bias a second that starts at zero, and does not report it."""

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        single = {n.name for n in case.nodes if n.op in RECURRENT and _one_bias(n.options)}
        nodes = tuple(
            replace(node, options=node.options | {"biases": 2}) if node.name in single else node
            for node in case.nodes
        )
        spares = {
            name.replace("/weight/bias", "/weight/recurrent_bias"): 0 * value
            for name, value in case.weights.items()
            if name.startswith(tuple(f"{node}/weight/bias" for node in single))
        }
        for step in super().run(replace(case, nodes=nodes, initial=case.initial | spares), dtype):
            yield {
                name: value
                for name, value in step.items()
                if parse(name).node not in single or "/recurrent_bias" not in name
            }


def _one_bias(options: Options) -> bool:
    return bool(options["biases"] == 1)


FAULTS = (
    Fault(
        id="lstm-gates-read-as-iofc",
        explanation="The weights' four blocks are read as i, o, f, c. They are i, f, c, o.",
        hint="Reorder the blocks for your kernel, and the gradients back: see backproof.layouts.",
        source="The gate order of ONNX",
        applies=uses(["lstm"]),
        backend=overriding(ReadAsIOFC),
    ),
    Fault(
        id="lstm-gates-converted-to-iofc",
        explanation="The weights' blocks are rearranged to i, o, f, c for a kernel that reads "
        "i, f, c, o.",
        hint="Drop the conversion: Keras, PyTorch, Paddle and cuDNN share the cases' order.",
        source="The gate order of ONNX",
        applies=uses(["lstm"]),
        backend=overriding(ConvertedToIOFC),
    ),
    Fault(
        id="lstm-gates-read-as-ifoc",
        explanation="The weights' four blocks are read as i, f, o, c. They are i, f, c, o.",
        hint="Swap the last two blocks for your kernel, and the gradients back.",
        source="The gate order of Caffe",
        applies=uses(["lstm"]),
        backend=overriding(ReadAsIFOC),
    ),
    Fault(
        id="lstm-gates-read-as-icfo",
        explanation="The weights' four blocks are read as i, c, f, o. They are i, f, c, o.",
        hint="Swap the middle two blocks for your kernel, and the gradients back.",
        source="The gate order of TensorFlow 1's LSTM cells",
        applies=uses(["lstm"]),
        backend=overriding(ReadAsICFO),
    ),
    Fault(
        id="lstm-forget-bias-added",
        explanation="The forget gate's argument is too large by 1.",
        hint="The case's bias is the whole bias. Set the kernel's forget_bias to 0.",
        source="The forget_bias of TensorFlow 1's LSTM cells",
        applies=uses(["lstm"]),
        backend=overriding(ForgetBiasAdded),
    ),
    Fault(
        id="gru-gates-read-as-rzh",
        explanation="The update and reset gates have each other's weights.",
        hint="The cases' blocks are z, r, h. Swap the first two for a kernel that reads r, z, h.",
        source="The gate order of cuDNN, PyTorch and Paddle",
        applies=uses(["gru"]),
        backend=overriding(ReadAsRZH),
    ),
    Fault(
        id="rnn-recurrent-bias-ignored",
        explanation="Of a layer's two biases, only the first is used.",
        hint="Add recurrent_bias to h @ U, or declare biases=2 unsupported.",
        source="The single bias of Keras's cells",
        applies=uses(RECURRENT, lambda o: o["biases"] == 2),
        backend=overriding(RecurrentBiasIgnored),
    ),
    Fault(
        id="rnn-single-bias-added-twice",
        explanation="A layer's only bias is loaded into both biases of the kernel.",
        hint="Load it as the input bias, and fill the recurrent bias with zeros.",
        source="The two biases of cuDNN, PyTorch, Paddle and ONNX",
        applies=uses(RECURRENT, _one_bias),
        backend=overriding(BiasLoadedTwice),
    ),
    Fault(
        id="rnn-bias-gradients-summed",
        explanation="The gradient of a layer's only bias is the sum of those of the kernel's two.",
        hint="Each of two biases gets the whole gradient, so report the input bias's alone.",
        source="The two biases of cuDNN, PyTorch, Paddle and ONNX",
        applies=uses(RECURRENT, _one_bias, backward=True),
        backend=overriding(BiasGradientsSummed),
    ),
    Fault(
        id="rnn-spare-bias-trained",
        explanation="A layer with one bias has a second that starts at zero and is trained too, "
        "so their sum moves twice as fast.",
        hint="Keep the spare recurrent bias out of the optimizer.",
        source="The two biases of cuDNN, PyTorch, Paddle and ONNX",
        applies=both(uses(RECURRENT, _one_bias), lambda case: case.optimizer is not None),
        backend=SpareBiasTrained,
    ),
)
