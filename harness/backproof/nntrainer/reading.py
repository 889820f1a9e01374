"""What an `.ini` means. A key that a replay would ignore wrongly is refused with its line."""

import re
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from backproof.model.options import op_of, rule_of
from backproof.model.spec import Node, Optimizer
from backproof.nntrainer.ini import COUNT, Section, read_sections
from backproof.nntrainer.network import (
    ADAM_DEFAULTS,
    CROSS_ENTROPIES,
    RESERVED_SECTIONS,
    Network,
    reverse_output_differs,
)
from backproof.nntrainer.reading_graph import Graph, read_graph
from backproof.nntrainer.reading_layers import IGNORED, IMAGE_LAYERS, NEUTRAL, READERS
from backproof.system.errors import BackproofError, InvalidCase
from backproof.tensors.arrays import Shape
from backproof.tensors.names import WORD

_MODEL_IGNORED = (
    *("epochs", "save_path", "save_best_path", "continue_train", "memory_optimization"),
    *("memory_swap", "memory_swap_path", "memory_swap_lookahead"),
    *("fsu", "fsu_path", "fsu_lookahead"),
)
_MODEL_NEUTRAL = {
    **dict.fromkeys(("tensor_format", "tensor_type"), "nchw"),
    "model_tensor_type": "fp32-fp32",
    "loss_scale": "1",
}
_OPTIMIZER_NEUTRAL = {"decay_rate": "1", "torch_ref": "false"}


def read_network(path: Path) -> Network:
    sections = read_sections(path)
    if not (model := sections.get("model")):
        raise BackproofError(f"{path} has no [Model] section. Add it.")
    if "optimizer" not in sections and "optimizer" not in model.entries:
        raise BackproofError(f"{path} has no [Optimizer] section. Add it.")
    model.choice("type", ["neuralnetwork"], "neuralnetwork")
    loss = model.choice("loss", ["mse", "cross"])
    batch = model.count("batch_size", "1")
    # Older files have the optimizer's keys in [Model].
    rule = sections.get("optimizer", model)
    rate = _learning_rate(rule, sections.get("learningratescheduler"))
    optimizer = _optimizer(rule)
    model.finish(_MODEL_IGNORED, _MODEL_NEUTRAL | _OPTIMIZER_NEUTRAL)
    if rule is not model:
        rule.finish((), _OPTIMIZER_NEUTRAL)

    graph = read_graph(path, [s for n, s in sections.items() if n not in RESERVED_SECTIONS])
    shape = (batch, *_sample_shape(graph))
    graph.input.finish((*IGNORED, "trainable"), NEUTRAL)
    nodes = _nodes(graph, shape)
    if loss == "cross":
        loss = _cross_entropy(model, graph)
        nodes.popitem()
    stored = tuple(nodes[name].name for name in graph.stored if name in nodes)
    old = _old_nodes([sections[name] for name in nodes], list(nodes.values()))
    return Network(shape, tuple(nodes.values()), stored, loss, optimizer, rate, old)


def _cross_entropy(model: Section, graph: Graph) -> str:
    """The last layer is part of this loss, and the `.info` has no tensors of it."""
    last = graph.layers[-1]
    function = last.text("type") == "activation" and last.text("activation")
    if function not in CROSS_ENTROPIES or len(graph.layers) < 2:
        model.refuse(
            "loss", "needs a last layer with type = activation, softmax or sigmoid, behind another."
        )
    return CROSS_ENTROPIES[str(function)]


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
    kind = section.choice("optimizer" if section.name == "model" else "type", ["sgd", "adam"])
    defaults = ADAM_DEFAULTS if kind == "adam" else {}
    options = {k: float(np.float32(section.number(k, text))) for k, text in defaults.items()}
    try:
        rule_of(Optimizer(kind, options))
    except InvalidCase as error:
        section.refuse(None, f"has {error}")
    return Optimizer(kind, options)


def _sample_shape(graph: Graph) -> Shape:
    """An image, or with one channel and no layer for images, a sequence."""
    sizes = [size.strip() for size in graph.input.text("input_shape").split(":")]
    if len(sizes) > 4 or not all(map(COUNT.fullmatch, sizes)):
        graph.input.refuse("input_shape", "must be channel:time:features, such as 1:2:4.")
    # Sizes count from the right, and `batch_size` overrides a fourth.
    *_, channels, height, width = 1, 1, *map(int, sizes)
    image = channels > 1 or any(layer.text("type") in IMAGE_LAYERS for layer in graph.layers)
    return (channels, height, width) if image else (height, width)


def _nodes(graph: Graph, x: Shape) -> dict[str, Node]:
    """The node of each section, by the section's name."""
    nodes: dict[str, Node] = {}
    shapes = {graph.input.name: x}
    # A given input feeds one node, so one that feeds several passes through an identity.
    if sum(graph.input.name in read for read in graph.sources.values()) > 1:
        nodes[graph.input.name] = Node(_name(graph.input, nodes), "reshape", {"shape": x})
    for layer in graph.layers:
        read = dict(zip(("x", "other"), graph.sources[layer.name], strict=False))
        given = {port: shapes[source] for port, source in read.items()}
        op, options = READERS[layer.text("type")](layer, given["x"])
        layer.finish(IGNORED, NEUTRAL)
        sources = {port: f"{nodes[s].name}/output/y" for port, s in read.items() if s in nodes}
        nodes[layer.name] = Node(_name(layer, nodes), op, options, sources)
        shapes[layer.name] = _output_shape(layer, nodes[layer.name], given)
    return nodes


def _name(layer: Section, earlier: dict[str, Node]) -> str:
    name = re.sub(r"^(?![a-z_])|[^a-z0-9_-]", "_", layer.name)
    if not WORD.fullmatch(name) or any(node.name == name for node in earlier.values()):
        layer.refuse(None, "has a name that is too long, or too like another. Rename it.")
    return name


def _output_shape(layer: Section, node: Node, given: dict[str, Shape]) -> Shape:
    if len(set(given.values())) > 1:
        shapes = " and ".join(str(list(shape)) for shape in given.values())
        layer.refuse("input_layers", f"adds the shapes {shapes}, which must be equal.")
    try:
        y: Shape = op_of(node).shapes(given).outputs["y"]
    except (InvalidCase, ValueError) as error:
        layer.refuse(None, f"cannot be replayed: {error}.")
    if reverse_output_differs(node, time_steps=given["x"][1]):
        layer.refuse(
            "bidirectional",
            "is supported only with return_sequences = true. Without it, nntrainer outputs "
            "the reverse direction's state at the last input position, not its final state.",
        )
    return y
