"""A case's model as an `.ini`. `Unsupported` says why nntrainer cannot express one."""

import math
from typing import Any

import numpy as np
from msgspec.structs import asdict

from backproof.model.case import Case, has_masters
from backproof.model.options import op_of, rule_of
from backproof.model.spec import Node, Optimizer
from backproof.nntrainer.dialects import in_dialect
from backproof.nntrainer.ini import format_sections
from backproof.nntrainer.network import (
    ADAM_DEFAULTS,
    CROSS_ENTROPIES,
    RESERVED_SECTIONS,
    Network,
)
from backproof.nntrainer.order import stored_order
from backproof.nntrainer.writing_layers import WRITERS
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Shape
from backproof.tensors.names import parse

_LAST_ACTIVATIONS = {ours: theirs for theirs, ours in CROSS_ENTROPIES.items()}
_INPUT = ""
"""The input layer, where no node stands for it."""


def network_of(case: Case) -> Network:
    """The graph that a case with a loss and an optimizer trains."""
    assert case.optimizer is not None and case.loss is not None
    if case.mesh:
        raise Unsupported("it is sharded")
    if case.tied or case.frozen or any(step.no_grad for step in case.steps):
        raise Unsupported("it has tied or frozen tensors")
    if any(step.accumulate for step in case.steps):
        raise Unsupported("it accumulates gradients")
    if has_masters(case):
        raise Unsupported("it has master weights")
    for node in case.nodes:
        if node.op not in WRITERS:
            raise Unsupported(f"the op {node.op}")
        ports = ("x", "other") if node.op == "add" else ("x",)
        if node.sources.keys() != set(ports) and (node is not case.nodes[0] or len(ports) > 1):
            raise Unsupported(f"node {node.name} takes a second given input, or a state")
        if len({name for name in node.sources.values() if name.endswith("/y")}) < len(node.sources):
            raise Unsupported(f"node {node.name} reads a state, or one output twice")
    if case.tied or case.frozen:
        raise Unsupported("it has tied or frozen tensors")
    first, *others = case.nodes
    if (rate := case.steps[0].learning_rate) is None:
        raise Unsupported("step 0 does not update the weights")
    shape = case.steps[0].inputs(first.name)["x"].shape
    if len(shape) not in (2, 3, 4):
        raise Unsupported("its input does not have two, three or four axes")
    sources = {node.name: _read_by(node) for node in case.nodes}
    identity = first.op == "reshape" and op_of(first).shape == shape
    branches = sum(first.name in sources[node.name] for node in others) > 1
    stored = stored_order(first.name if identity and branches else _INPUT, sources)
    return Network(shape, case.nodes, tuple(stored), case.loss, case.optimizer, rate)


def _read_by(node: Node) -> list[str]:
    ports = [port for port in ("x", "other") if port in node.sources]
    return [parse(node.sources[port]).node for port in ports] or [_INPUT]


def _dimensions(shape: Shape) -> str:
    """`channel:height:width`"""
    return ":".join(map(str, (1, 1, *shape[1:])[-3:]))


def format_test_settings(network: Network, updates: int) -> str:
    """A comment with what nntrainer's model test must be told beside the two files."""
    label = dict(network.layout().head)["label"]
    return (
        f"# Label shape (batch:channel:time:features): {label[0]}:{_dimensions(label)}\n"
        f"# Updates (the test's iterations): {updates}\n\n"
    )


def format_network(network: Network, dialect: str) -> str:
    shapes, loss = network.shapes(), "mse" if network.loss == "mse" else "cross"
    sections: dict[str, dict[str, Any]] = {
        "Model": {"type": "neuralnetwork", "loss": loss, "batch_size": network.input_shape[0]},
        "Optimizer": _optimizer(network.optimizer, network.learning_rate),
        "input": {"type": "input", "input_shape": _dimensions(network.input_shape)},
    }

    def add(name: str, sources: list[str], keys: dict[str, Any]) -> str:
        name = name.lower()
        while name in sections or name in RESERVED_SECTIONS:
            name += "_"
        layer = {"type": keys["type"], "input_layers": ", ".join(sources)} | keys
        sections[name] = in_dialect(layer, dialect)
        return name

    written = {_INPUT: "input", network.nodes[0].name: "input"}
    for node in (node for node in network.nodes if node.name in network.stored):
        keys = WRITERS[node.op](node, shapes[node.name].inputs["x"])
        written[node.name] = add(node.name, [written[name] for name in _read_by(node)], keys)
    if loss == "cross":
        last = network.nodes[-1].name
        if math.prod(shapes[last].outputs["y"][1:-1]) > 1:
            raise Unsupported("a cross-entropy with several rows for each sample")
        function = _LAST_ACTIVATIONS[network.loss]
        add(function, [written[last]], {"type": "activation", "activation": function})
    return format_sections(sections)


def _optimizer(optimizer: Optimizer, rate: float) -> dict[str, Any]:
    if optimizer.kind not in ("sgd", "adam"):
        raise Unsupported(f"the optimizer {optimizer.kind}")
    options = {key: optimizer.options[key] for key in ADAM_DEFAULTS if optimizer.kind == "adam"}
    optimizer.require(**asdict(rule_of(Optimizer(optimizer.kind, options))))
    numbers = {"learning_rate": rate, **options}
    return {"type": optimizer.kind, **{key: np.float32(n) for key, n in numbers.items()}}
