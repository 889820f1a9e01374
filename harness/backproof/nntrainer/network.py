"""The models that both backproof and nntrainer can express, and the tensors in their `.info`."""

from typing import NamedTuple

from backproof.model.options import op_of
from backproof.model.plan import node_shapes
from backproof.model.spec import Node, Optimizer
from backproof.ops.recurrent import Recurrent
from backproof.tensors.arrays import Shape
from backproof.tensors.names import qualify, with_role

LAYER_TYPES = {"fully_connected": "dense", "rnn": "rnn", "lstm": "lstm", "gru": "gru"}
ACTIVATIONS = {"tanh": "tanh", "sigmoid": "sigmoid", "relu": "relu", "none": "linear"}
"""These two map nntrainer's names to ours."""
ADAM_DEFAULTS = {"beta1": "0.9", "beta2": "0.999", "epsilon": "1e-7"}
RESERVED_SECTIONS = (
    *("model", "optimizer", "learningratescheduler"),
    *("dataset", "train_set", "valid_set", "test_set"),
)


class Layout(NamedTuple):
    """Names and shapes in the order of an `.info`. A name that repeats is stored twice."""

    head: list[tuple[str, Shape]]
    step: list[tuple[str, Shape]]


class Network(NamedTuple):
    """A chain of nodes that is trained on one batch, with the mean squared error."""

    input_shape: Shape
    nodes: tuple[Node, ...]
    optimizer: Optimizer
    learning_rate: float
    old_nodes: tuple[Node, ...] = ()
    """What the `.ini` meant before `integrate_bias` existed, if it may be that old and differs."""

    @property
    def input_name(self) -> str:
        return f"{self.nodes[0].name}/input/x"

    def layout(self) -> Layout:
        x = (self.input_name, self.input_shape)
        known = dict([x])
        weights: list[tuple[str, Shape]] = []
        step = [x, (with_role(self.input_name, "dx"), self.input_shape)]  # the input layer
        for node in self.nodes:
            shapes = node_shapes(node, op_of(node), known)
            known[f"{node.name}/output/y"] = shapes.outputs["y"]
            step.append((f"{node.name}/output/y", shapes.outputs["y"]))
            step.append((f"{node.name}/dx/x", shapes.inputs["x"]))
            step += qualify(shapes.weights, node.name, "grad").items()
            step += qualify(shapes.weights, node.name, "weight").items()
            weights += qualify(shapes.weights, node.name, "weight").items()
        return Layout([x, ("label", shapes.outputs["y"]), *weights], [*step, ("loss", ())])


def reverse_output_differs(node: Node, time_steps: int) -> bool:
    """Whether nntrainer computes another output than ours for a bidirectional LSTM.

    Without `return_sequences`, its lstm.cpp takes both directions' states at the last input
    position. The reverse direction has then seen one time step, and we take its final state.
    """
    op = op_of(node)
    if not isinstance(op, Recurrent):
        return False
    return op.direction == "bidirectional" and not op.return_sequences and time_steps > 1
