"""Activations, which Keras may write as layers but which are options of our ops."""

from dataclasses import replace
from typing import get_args

from backproof.ops.activations import Activation
from backproof_gen.keras_models.graph import Graph, Value

_PENDING = "activation"


def known(graph: Graph, function: str) -> str:
    if function == "softmax":
        graph.lack("softmax, except as the last step before a categorical cross-entropy")
    elif function not in get_args(Activation):
        graph.lack(f"the activation {function}")
    return function


def activate(graph: Graph, name: str, x: Value, function: str) -> Value:
    """Add a node that stands in until it is known what else reads `x`."""
    if function == "linear":
        return x
    y = graph.add(f"{name}_{function}", _PENDING, {"x": x}, function=function, title=graph.title)
    return replace(y, mask=x.mask)


def last_activation(graph: Graph, output: Value) -> tuple[str, Value]:
    """The function that gives the output, and its argument."""
    node = graph.producer(output)
    if node is None or node.op != _PENDING:
        return "linear", output
    return node.options["function"], node.inputs["x"]


def merge_activations(graph: Graph) -> None:
    """Make each pending activation an option of the dense layer or convolution before it."""
    for name, node in list(graph.nodes.items()):
        if node.op != _PENDING:
            continue
        graph.title, x = node.options["title"], node.inputs["x"]
        function, before = known(graph, node.options["function"]), graph.producer(x)
        affine = before and before.op in ("dense", "conv", "conv_transpose")
        free = before and before.options.get("activation") == "linear"
        if before and affine and free and len(graph.readers(x.source)) == 1:
            before.options["activation"] = function
            for reader, port in graph.readers(f"{name}/output/y"):
                reader.inputs[port] = x
            del graph.nodes[name]
        elif not (before and before.op == "lacking"):
            graph.lack(
                "an activation that does not directly follow a linear Dense or convolution "
                "as its only reader"
            )
