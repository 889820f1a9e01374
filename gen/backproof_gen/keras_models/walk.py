"""Follow a model from its inputs to its output, and note all that cannot be expressed."""

import inspect
from dataclasses import replace
from typing import Any

import keras

from backproof_gen.keras_models import (
    activations,
    attention,
    images,
    layers,
    merging,
    normalization,
    recurrent,
)
from backproof_gen.keras_models.graph import Graph, Lacking, Value, is_narrow, keras_name

_MODULES = (activations, attention, images, layers, merging, normalization, recurrent)
LAYERS = {kind: function for module in _MODULES for kind, function in module.LAYERS.items()}
_OPERATIONS = {
    *("Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Mean", "Sum"),
    *("Concatenate", "GetItem", "Gelu", "Relu", "Sigmoid", "Silu", "Softmax", "Tanh"),
}
"""Those of `keras.ops` that are translated. Others share a layer's name, but not its options."""
MODELS = ("Sequential", "Functional")
PADDING = "padding"
"""Stands for a mask. No node may read it: recurrent nodes get lengths."""


def walk(graph: Graph, model: Any, inputs: list[Value]) -> list[Value]:
    """Add a model's nodes, and return its outputs."""
    # Keras has no public view of the calls that make up a model.
    function = model._functional if keras_name(model) == "Sequential" else model
    values: dict[int, Value] = {}

    def bind(tensors: Any, found: Any) -> None:
        for tensor, value in zip(keras.tree.flatten(tensors), found, strict=False):
            values[id(tensor)] = replace(value, shape=tuple(tensor.shape))

    for tensor in function.inputs:
        if is_narrow(tensor.dtype):
            graph.lacks.append(f"{tensor.name} (Input): the dtype {tensor.dtype}, not float32")
    bind(function.inputs, inputs)
    for depth in sorted(function._nodes_by_depth, reverse=True):
        for call in function._nodes_by_depth[depth]:
            if call.operation is None or call.is_input:
                continue
            arguments, keywords = call.arguments.fill_in(values)
            try:
                outputs = keras.tree.flatten(_call(graph, call.operation, arguments, keywords))
            except Lacking as lacking:
                graph.lack(str(lacking))
                outputs = []
            if len(outputs) < len(call.outputs):
                # A stand-in lets the later layers be examined too.
                read = {
                    str(n): values[id(x)]
                    for n, x in enumerate(call.input_tensors)
                    if id(x) in values
                }
                outputs = [graph.add("lacking", "lacking", read)] * len(call.outputs)
            bind(call.outputs, outputs)
    return [values[id(tensor)] for tensor in function.outputs]


def _call(graph: Graph, layer: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    kind = keras_name(layer)
    graph.title = f"{layer.name} ({kind})"
    given = [x for x in keras.tree.flatten([arguments, keywords]) if isinstance(x, Value)]
    if kind == "NotEqual" and list(arguments[1:]) == [0] and not graph.producer(given[0]):
        # This is how an Embedding with mask_zero makes its mask.
        return replace(graph.add("padding", PADDING, {}), mask=given[0].source)
    # An inference output cannot show that training was switched off or on for good.
    if keywords.get("training") is not None and any(map(_has_modes, layer._flatten_layers())):
        raise Lacking(f"being called with training={keywords['training']}")
    keywords = {
        name: argument
        for name, argument in keywords.items()
        if name != "training" and not _implied(graph, argument, given[0])
    }
    if kind in MODELS and not keywords:
        if layer.activity_regularizer is not None:
            graph.lack("an activity regularizer")
        return walk(graph, layer, keras.tree.flatten(arguments))
    if kind not in ((*LAYERS, *MODELS) if isinstance(layer, keras.Layer) else _OPERATIONS):
        raise Lacking("no op expresses it")
    if isinstance(layer, keras.Layer):
        _check_layer(graph, layer)
    taken = inspect.signature(LAYERS[kind]).parameters if kind in LAYERS else ()
    if extra := [name for name in keywords if name not in taken]:
        raise Lacking(f"being called with {', '.join(extra)}")
    outputs = keras.tree.flatten(LAYERS[kind](graph, layer, *arguments, **keywords))
    # Since Keras 3.16 a recurrent layer obeys a mask, but does not pass it on.
    passes_mask = getattr(layer, "supports_masking", False)
    return outputs if passes_mask else [replace(y, mask=None) for y in outputs]


def _has_modes(layer: Any) -> bool:
    """Whether it computes something else in training than at inference."""
    if isinstance(layer, keras.layers.BatchNormalization):
        return bool(layer.trainable)
    return any(getattr(layer, rate, 0) for rate in ("rate", "dropout", "recurrent_dropout"))


def _implied(graph: Graph, argument: Any, x: Value) -> bool:
    """Whether an argument is off, or is the mask that `x` already carries."""

    def implied(part: Any) -> bool:
        if not isinstance(part, Value):
            return part is None or part is False
        node = graph.producer(part)
        return node is not None and node.op == PADDING and part.mask == x.mask

    return all(map(implied, keras.tree.flatten(argument)))


def _check_layer(graph: Graph, layer: Any) -> None:
    for part in layer._flatten_layers():
        if part.dtype_policy.name != "float32":
            graph.lack(f"the dtype policy {part.dtype_policy.name}, not float32")
        if getattr(part, "lora_enabled", False):
            graph.lack("LoRA")
        if part.activity_regularizer is not None:
            graph.lack("an activity regularizer")
    used = {id(w.variable) for node in graph.nodes.values() for w in node.weights.values()}
    if getattr(layer, "stateful", False) and used & set(map(id, layer.weights)):
        graph.lack("a state that is updated more than once in a step")
    for variable in layer.weights:
        for kind in ("regularizer", "constraint"):
            if (rule := getattr(variable, kind)) is not None:
                graph.lack(f"the {kind} {keras_name(rule)} on {variable.name}")
