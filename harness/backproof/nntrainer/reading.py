"""What an `.ini` means. A key that a replay would ignore wrongly is refused with its line."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from backproof.model.limits import MAX_NODES
from backproof.model.options import rule_of
from backproof.model.spec import Node, Optimizer
from backproof.nntrainer.ini import COUNT, Section, read_sections
from backproof.nntrainer.network import (
    ACTIVATIONS,
    ADAM_DEFAULTS,
    LAYER_TYPES,
    RESERVED_SECTIONS,
    Network,
    reverse_output_differs,
)
from backproof.system.errors import BackproofError, InvalidCase
from backproof.tensors.arrays import Shape
from backproof.tensors.names import WORD

_MODEL_IGNORED = (
    *("epochs", "save_path", "save_best_path", "continue_train", "memory_optimization"),
    *("memory_swap", "memory_swap_path", "memory_swap_lookahead"),
    *("fsu", "fsu_path", "fsu_lookahead"),
)
_MODEL_NEUTRAL = {"model_tensor_type": "fp32-fp32", "tensor_format": "nchw", "loss_scale": "1"}
# The .info holds the initial weights.
_LAYER_IGNORED = ("weight_initializer", "bias_initializer", "weight_ini", "bias_init_zero")
_LAYER_NEUTRAL = {
    # nntrainer makes `activation` a layer of its own, whose tensors a case has no names for.
    **dict.fromkeys(("activation", "weight_regularizer"), "none"),
    **dict.fromkeys(("normalization", "standardization", "flatten"), "false"),
    **dict.fromkeys(("distribute", "bidirectional"), "false"),
    **dict.fromkeys(("dropout", "dropout_rate", "weight_decay", "bias_decay"), "0"),
    "trainable": "true",
}


def read_network(path: Path) -> Network:
    sections = read_sections(path)
    for name in ("Model", "Optimizer"):
        if name.lower() not in sections:
            raise BackproofError(f"{path} has no [{name}] section. Add it.")
    model = sections["model"]
    model.choice("type", ["neuralnetwork"], "neuralnetwork")
    model.choice("loss", ["mse"])
    batch = model.count("batch_size", "1")
    model.finish(_MODEL_IGNORED, _MODEL_NEUTRAL)
    rate = _learning_rate(sections["optimizer"], sections.get("learningratescheduler"))
    optimizer = _optimizer(sections["optimizer"])

    first, *layers = _chain(path, [s for n, s in sections.items() if n not in RESERVED_SECTIONS])
    shape = (batch, *_time_and_features(first))
    first.finish((*_LAYER_IGNORED, "trainable"), _LAYER_NEUTRAL)
    nodes: list[Node] = []
    for layer in layers:
        nodes.append(_node(layer, nodes))
        if reverse_output_differs(nodes[-1], time_steps=shape[1]):
            layer.refuse(
                "bidirectional",
                "is supported only with return_sequences = true. Without it, nntrainer outputs "
                "the reverse direction's state at the last input position, not its final state.",
            )
    return Network(shape, tuple(nodes), optimizer, rate, _old_nodes(layers, nodes))


def _old_nodes(layers: list[Section], nodes: list[Node]) -> tuple[Node, ...]:
    """Before `integrate_bias`, there was one bias, and a GRU reset before its product."""
    if any("integrate_bias" in layer.entries for layer in layers):
        return ()
    old = []
    for layer, node in zip(layers, nodes, strict=True):
        options = dict(node.options)
        if options.get("biases") == 2:
            options["biases"] = 1
            if node.op == "gru":
                options["reset_after"] = layer.flag("reset_after")
        old.append(replace(node, options=options))
    return tuple(old) if old != nodes else ()


def _learning_rate(optimizer: Section, scheduler: Section | None) -> float:
    if scheduler is None:
        return float(np.float32(optimizer.number("learning_rate")))
    scheduler.choice("type", ["constant"])
    rate = scheduler.number("learning_rate")
    scheduler.finish((), {})
    if optimizer.number("learning_rate", repr(rate)) != rate:
        optimizer.refuse("learning_rate", f"contradicts [{scheduler.name}]. Keep one.")
    return float(np.float32(rate))


def _optimizer(section: Section) -> Optimizer:
    kind = section.choice("type", ["sgd", "adam"])
    defaults = ADAM_DEFAULTS if kind == "adam" else {}
    options = {k: float(np.float32(section.number(k, text))) for k, text in defaults.items()}
    section.finish((), {"decay_rate": "1", "torch_ref": "false"})
    try:
        rule_of(Optimizer(kind, options))
    except InvalidCase as error:
        section.refuse(None, f"has {error}")
    return Optimizer(kind, options)


def _chain(path: Path, layers: list[Section]) -> list[Section]:
    """The layers from the input on. One without `input_layers` reads the section above it."""
    for layer in layers[MAX_NODES + 1 :]:
        layer.refuse(None, f"is one layer too many: the limit is {MAX_NODES:,}.")
    types = {layer: layer.choice("type", ["input", *LAYER_TYPES]) for layer in layers}
    inputs = [layer for layer in layers if types[layer] == "input"]
    if not inputs or len(layers) < 2:
        raise BackproofError(f"{path} needs a section with type = input, and a layer after it.")
    for second in inputs[1:]:
        second.refuse("type", "is a second input. Only a chain of layers is supported.")
    names = [layer.name for layer in layers]
    readers: dict[str, Section] = {}
    for above, layer in zip([None, *names], layers, strict=False):
        if layer is not inputs[0]:
            source = layer.text("input_layers", above)
            if source not in names:
                layer.refuse("input_layers", f"must name one of {', '.join(names)}.")
            if readers.setdefault(source, layer) is not layer:
                layer.refuse("input_layers", "makes a branch. Only a chain is supported.")
    chain = [inputs[0]]
    while chain[-1].name in readers:
        chain.append(readers.pop(chain[-1].name))
    for layer in readers.values():
        layer.refuse("input_layers", "does not lead back to the input.")
    return chain


def _time_and_features(section: Section) -> Shape:
    sizes = [size.strip() for size in section.text("input_shape").split(":")]
    if len(sizes) > 4 or not all(map(COUNT.fullmatch, sizes)):
        section.refuse("input_shape", "must be channel:time:features, such as 1:2:4.")
    # Sizes count from the right, and `batch_size` overrides a fourth.
    *_, channels, time, features = 1, 1, *map(int, sizes)
    if channels != 1:
        section.refuse("input_shape", "is not supported. It must have one channel.")
    return time, features


def _node(layer: Section, earlier: list[Node]) -> Node:
    op = LAYER_TYPES[layer.text("type")]
    options: dict[str, Any] = {"units": layer.count("unit")}
    if op == "dense":
        options["bias"] = not layer.flag("disable_bias")
        layer.flag("distribute")  # with or without it, the layer acts on each time step
    else:
        if not all(node.options.get("return_sequences", True) for node in earlier):
            layer.refuse("type", "needs a sequence. Set return_sequences in the layers before it.")
        options |= _recurrent_options(layer, op)
    layer.finish(_LAYER_IGNORED, _LAYER_NEUTRAL)

    name = re.sub(r"^(?![a-z_])|[^a-z0-9_-]", "_", layer.name)
    if not WORD.fullmatch(name) or any(node.name == name for node in earlier):
        layer.refuse(None, "has a name that is too long, or too like another. Rename it.")
    return Node(name, op, options, {"x": f"{earlier[-1].name}/output/y"} if earlier else {})


def _recurrent_options(layer: Section, op: str) -> dict[str, Any]:
    def activation(key: str, default: str) -> str:
        return ACTIVATIONS[layer.choice(key, ACTIVATIONS, default)]

    biases = 1 if layer.flag("integrate_bias") else 2
    options = {
        "return_sequences": layer.flag("return_sequences"),
        "biases": 0 if layer.flag("disable_bias") else biases,
        "activation": activation("hidden_state_activation", "tanh"),
    }
    gate_activation = activation("recurrent_activation", "sigmoid")
    if op != "rnn":
        options["gate_activation"] = gate_activation
    if op == "gru":
        options["reset_after"] = layer.flag("reset_after", default=True)
    if op == "lstm" and layer.flag("bidirectional"):
        options["direction"] = "bidirectional"
    return options
