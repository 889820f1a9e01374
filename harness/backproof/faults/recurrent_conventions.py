"""Recurrent layers that take another side of an option: output order, padding, activations."""

from backproof.backends.numpy.cells import State
from backproof.backends.numpy.sweep import Sweep
from backproof.faults.conditions import activations
from backproof.faults.fault import Fault
from backproof.faults.injection import Mechanism, fixing, injecting, misreading
from backproof.ops import recurrent
from backproof.ops.declaration import Op, defaults
from backproof.tensors.arrays import Array


class Repeating(Sweep):
    def forward(self, x: Array, state: State) -> tuple[Array, State]:
        self.repeat = True
        return super().forward(x, state)


def _named_activations_lost(op: Op) -> dict[str, str]:
    return {k: "linear" for k, name in activations(op).items() if name != defaults(type(op))[k]}


def _activation_swap(asked: str, used: str) -> Mechanism:
    def swapped(op: Op) -> dict[str, str]:
        return {option: used for option, name in activations(op).items() if name == asked}

    return misreading(Op, swapped, swapped)


FAULTS = (
    Fault(
        id="rnn-activation-option-ignored",
        explanation="Any activation other than the default acts as the identity.",
        hint="Install the activation function whether it was named or defaulted.",
        source="nnstreamer/nntrainer@908caf762d4312c670a11d14296d63397246f9ef",
        **misreading(recurrent.Recurrent, _named_activations_lost, _named_activations_lost),
    ),
    Fault(
        id="hard-sigmoid-slope-one-fifth",
        explanation="The hard sigmoid has the slope 1/5, where the case asks for 1/6.",
        hint="hard_sigmoid is clip(z / 6 + 0.5, 0, 1). In ONNX, set alpha to 1/6.",
        source="The convention of Keras 2 and ONNX",
        **_activation_swap("hard_sigmoid", "hard_sigmoid_fifth"),
    ),
    Fault(
        id="hard-sigmoid-slope-one-sixth",
        explanation="The hard sigmoid has the slope 1/6, where the case asks for 1/5.",
        hint="hard_sigmoid_fifth is clip(z / 5 + 0.5, 0, 1).",
        source="The convention of Keras 3 and PyTorch",
        **_activation_swap("hard_sigmoid_fifth", "hard_sigmoid"),
    ),
    Fault(
        id="rnn-reverse-output-in-processing-order",
        explanation="A reverse layer's outputs are in the order of their computation, last time "
        "step first.",
        hint="With output_order='input', flip y back so that y[t] belongs to x[t].",
        source="The convention of Keras's go_backwards",
        **fixing(
            recurrent.Recurrent,
            "output_order",
            "processing",
            lambda op: op.direction == "reverse" and op.return_sequences,
        ),
    ),
    Fault(
        id="rnn-reverse-output-in-input-order",
        explanation="A reverse layer's y[t] belongs to x[t], where the case asks for the order of "
        "computation.",
        hint="With output_order='processing', flip the whole time axis of y and of its gradient.",
        source="The convention of ONNX",
        **fixing(recurrent.Recurrent, "output_order", "input"),
    ),
    Fault(
        id="rnn-padded-output-repeated",
        explanation="In the padding, y repeats the last real output in place of zeros.",
        hint="Mask y and its gradient from each sample's length on. In Keras, set "
        "zero_output_for_mask.",
        source="The convention of Keras",
        **injecting(
            Repeating,
            recurrent.Recurrent,
            lambda op: op.return_sequences and op.padded_output == "zeros",
            given=["lengths"],
        ),
    ),
    Fault(
        id="rnn-padded-output-zeroed",
        explanation="In the padding y is zero, where the case asks for the last real output.",
        hint="Repeat the latest output and add the repeats' gradients to it, or declare "
        "padded_output='repeat' unsupported.",
        source="The convention of PyTorch, Paddle and ONNX",
        **fixing(recurrent.Recurrent, "padded_output", "zeros"),
    ),
)
