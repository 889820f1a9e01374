"""Activations: an option of the dense layer or convolution before them, or else a node."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from backproof.ops.activations import Activation, CellActivation
from backproof_gen.keras_models.graph import Draft, Graph, Lacking, Value, keras_name

# For each of Keras's functions, the op and its options.
_FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: ("activation", {"function": name}) for name in get_args(Activation)},
    "leaky_relu": ("activation", {"function": "leaky_relu", "negative_slope": 0.2}),
    "softmax": ("softmax", {}),
    "log_softmax": ("softmax", {"log": True}),
    "exponential": ("unary", {"function": "exp"}),
}


def in_cell(graph: Graph, function: str) -> str:
    if function not in get_args(CellActivation):
        graph.lack(f"the activation {function} in a recurrent cell")
    return function


def activate(graph: Graph, name: str, x: Value, function: str, **more: Any) -> Value:
    if function == "linear":
        return x
    if function not in _FUNCTIONS:
        graph.lack(f"the activation {function}")
        return x
    op, options = _FUNCTIONS[function]
    return replace(graph.add(name, op, {"x": x}, **options | more), mask=x.mask)


def own_activation(graph: Graph, name: str, layer: Any, x: Value) -> Value:
    """That of a dense layer or a convolution."""
    function = keras_name(layer.activation)
    return activate(graph, f"{name}_{function}", x, function)


def _plain(node: Draft) -> str | None:
    """The node's function, if it is an activation with no further option."""
    if node.op == "activation" and len(node.options) == 1:
        return str(node.options["function"])
    return "softmax" if node.op == "softmax" and not node.options else None


def last_activation(graph: Graph, output: Value) -> tuple[str, Value]:
    """The function that gives the output, and its argument."""
    node = graph.producer(output)
    if node and (function := _plain(node)):
        return function, node.inputs["x"]
    return "linear", output


def merge_activations(graph: Graph) -> None:
    """Make an activation an option of the linear layer that only it reads."""
    for name, node in list(graph.nodes.items()):
        if node.op != "activation" or not (function := _plain(node)):
            continue
        x = node.inputs["x"]
        before = graph.producer(x)
        affine = before and before.op in ("dense", "conv", "conv_transpose")
        free = before and before.options.get("activation") == "linear"
        if before and affine and free and len(graph.readers(x.source)) == 1:
            before.options["activation"] = function
            for reader, port in graph.readers(f"{name}/output/y"):
                reader.inputs[port] = x
            del graph.nodes[name]


def activation(graph: Graph, layer: Any, x: Value) -> Value:
    return activate(graph, layer.name, x, keras_name(layer.activation))


def leaky_relu(graph: Graph, layer: Any, x: Value) -> Value:
    if not layer.negative_slope:
        return activate(graph, layer.name, x, "relu")
    if not 0 < layer.negative_slope < 1:
        raise Lacking(f"negative_slope={layer.negative_slope}, which is not between 0 and 1")
    return activate(graph, layer.name, x, "leaky_relu", negative_slope=float(layer.negative_slope))


def relu(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.max_value is not None or layer.threshold:
        raise Lacking("max_value or threshold")
    return leaky_relu(graph, layer, x)


def elu(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.alpha <= 0:
        raise Lacking(f"alpha={layer.alpha}, which is not positive")
    options = {} if layer.alpha == 1 else {"alpha": float(layer.alpha)}
    return activate(graph, layer.name, x, "elu", **options)


def softmax(graph: Graph, layer: Any, x: Value) -> Value:
    x.require_unmasked()
    if not isinstance(layer.axis, int):
        raise Lacking(f"axis={layer.axis}, which is not one axis")
    last = layer.axis in (-1, len(x.shape) - 1)
    return activate(graph, layer.name, x, "softmax", **{} if last else {"axis": layer.axis})


def gelu(graph: Graph, layer: Any, x: Value) -> Value:
    return activate(graph, layer.name, x, "gelu_tanh" if layer.approximate else "gelu")


def _function(function: str, graph: Graph, layer: Any, x: Value) -> Value:
    return activate(graph, layer.name, x, function)


LAYERS: dict[str, Callable[..., Any]] = {
    "Activation": activation,
    "ELU": elu,
    "LeakyReLU": leaky_relu,
    "ReLU": relu,
    "Softmax": softmax,
    # These are what `keras.ops` makes of a functional model's tensors.
    "Gelu": gelu,
    **{name: partial(_function, name.lower()) for name in ("Relu", "Sigmoid", "Silu", "Tanh")},
}
