"""The models that both backproof and nntrainer can express, and the tensors in their `.info`."""

from typing import Any, NamedTuple

from backproof.model.options import op_of
from backproof.model.plan import node_shapes
from backproof.model.spec import Node, Optimizer
from backproof.ops.declaration import Shapes
from backproof.ops.recurrent import Recurrent
from backproof.tensors.arrays import Shape
from backproof.tensors.names import qualify, with_role

ACTIVATIONS = {"tanh": "tanh", "sigmoid": "sigmoid", "relu": "relu", "none": "linear"}
CROSS_ENTROPIES = {"softmax": "softmax_cross_entropy", "sigmoid": "sigmoid_cross_entropy"}
POOLINGS: dict[str, dict[str, Any]] = {
    "max": {"mode": "max", "ties": "first"},
    "average": {"mode": "average", "ties": "first"},
    "global_max": {"mode": "max", "ties": "shared"},
    "global_average": {"mode": "average", "ties": "first"},
}
"""These three map nntrainer's names to ours."""
FILTERS_FIRST = (3, 2, 0, 1)
"""The axes of a convolution's kernel in a file: filters, channels, height and width."""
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
    """A graph with one input and one output that is trained on one batch."""

    input_shape: Shape
    nodes: tuple[Node, ...]
    stored: tuple[str, ...]
    """The nodes in the order of the `.info`. A first node that is not listed is the input layer."""
    loss: str
    optimizer: Optimizer
    learning_rate: float
    old_nodes: tuple[Node, ...] = ()
    """What the `.ini` meant before `integrate_bias` existed, if it may be that old and differs."""

    @property
    def input_name(self) -> str:
        return f"{self.nodes[0].name}/input/x"

    def shapes(self) -> dict[str, Shapes]:
        known, found = {self.input_name: self.input_shape}, {}
        for node in self.nodes:
            found[node.name] = node_shapes(node, op_of(node), known)
            known[f"{node.name}/output/y"] = found[node.name].outputs["y"]
        return found

    def layout(self) -> Layout:
        nodes, shapes = {node.name: node for node in self.nodes}, self.shapes()
        x = (self.input_name, self.input_shape)
        head = [x, ("label", shapes[self.nodes[-1].name].outputs["y"])]
        step = [x, (with_role(self.input_name, "dx"), self.input_shape)]  # the input layer
        for name in self.stored:
            own, ports = shapes[name], ("x", "other") if nodes[name].op == "add" else ("x",)
            # nntrainer counts running statistics among the weights, before those that it trains.
            states = op_of(nodes[name]).carries if nodes[name].op == "batch_norm" else {}
            weights = qualify(own.weights, name, "weight").items()
            head += [*((f"{name}/input/{port}", own.inputs[port]) for port in states), *weights]
            step.append((f"{name}/output/y", own.outputs["y"]))
            step += [(f"{name}/dx/{port}", own.inputs[port]) for port in ports]
            step += qualify(own.weights, name, "grad").items()
            step += [(f"{name}/output/{port}", own.outputs[port]) for port in states.values()]
            step += weights
        return Layout(head, [*step, ("loss", ())])


def file_axes(name: str, shape: Shape) -> tuple[int, ...]:
    """The order in which a file holds a tensor's axes."""
    is_kernel = len(shape) == 4 and name.endswith("/kernel")
    return FILTERS_FIRST if is_kernel else tuple(range(len(shape)))


def normalizes_channels(x: Shape) -> bool:
    """nntrainer's batch normalisation takes the last axis unless there are several channels."""
    return len(x) == 4 and x[1] > 1


def reverse_output_differs(node: Node, time_steps: int) -> bool:
    """Whether nntrainer computes another output than ours for a bidirectional LSTM.

    Without `return_sequences`, its lstm.cpp takes both directions' states at the last input
    position. The reverse direction has then seen one time step, and we take its final state.
    """
    op = op_of(node)
    if not isinstance(op, Recurrent):
        return False
    return op.direction == "bidirectional" and not op.return_sequences and time_steps > 1
