"""A case's model as an `.ini`. `Unsupported` says why nntrainer cannot express one."""

import math
from typing import Any

import numpy as np
from msgspec.structs import asdict

from backproof.model.case import Case
from backproof.model.options import op_of, rule_of
from backproof.model.spec import Node, Optimizer
from backproof.nntrainer.dialects import in_dialect
from backproof.nntrainer.ini import format_sections
from backproof.nntrainer.network import (
    ACTIVATIONS,
    ADAM_DEFAULTS,
    LAYER_TYPES,
    RESERVED_SECTIONS,
    Network,
    reverse_output_differs,
)
from backproof.system.errors import Unsupported

_TYPES = {ours: theirs for theirs, ours in LAYER_TYPES.items()}
_ACTIVATIONS = {ours: theirs for theirs, ours in ACTIVATIONS.items()}


def network_of(case: Case) -> Network:
    """The chain that a case with a loss and an optimizer trains."""
    assert case.optimizer is not None
    if case.mesh:
        raise Unsupported("it is sharded")
    for before, node in zip([None, *case.nodes], case.nodes, strict=False):
        if node.op not in _TYPES:
            raise Unsupported(f"the op {node.op}")
        if node.sources != ({"x": f"{before.name}/output/y"} if before else {}):
            raise Unsupported("its nodes are not a chain")
    if case.loss != "mse":
        raise Unsupported(f"the loss {case.loss}")
    first = case.steps[0]
    if first.learning_rate is None:
        raise Unsupported("step 0 does not update the weights")
    shape = first.inputs(case.nodes[0].name)["x"].shape
    if len(shape) not in (2, 3):
        raise Unsupported("its input is not [batch, features] or [batch, time, features]")
    if any(reverse_output_differs(node, time_steps=shape[1]) for node in case.nodes):
        raise Unsupported(
            "a bidirectional layer without return_sequences, for which nntrainer outputs the "
            "reverse direction's state at the last input position, not its final state"
        )
    return Network(shape, case.nodes, case.optimizer, first.learning_rate)


def format_test_settings(network: Network, updates: int) -> str:
    """A comment with what nntrainer's model test must be told beside the two files."""
    batch, *time, features = dict(network.layout().head)["label"]
    return (
        f"# Label shape (batch:channel:time:features): {batch}:1:{math.prod(time)}:{features}\n"
        f"# Updates (the test's iterations): {updates}\n\n"
    )


def format_network(network: Network, dialect: str) -> str:
    batch, *time, features = network.input_shape
    sections: dict[str, dict[str, Any]] = {
        "Model": {"type": "neuralnetwork", "loss": "mse", "batch_size": batch},
        "Optimizer": _optimizer(network.optimizer, network.learning_rate),
        "input": {"type": "input", "input_shape": f"1:{time[0] if time else 1}:{features}"},
    }
    source = "input"
    for node in network.nodes:
        name = node.name.lower()
        while name in sections or name in RESERVED_SECTIONS:
            name += "_"
        layer = {"type": _TYPES[node.op], "input_layers": source, **_layer(node)}
        sections[name] = in_dialect(layer, dialect)
        source = name
    return format_sections(sections)


def _optimizer(optimizer: Optimizer, rate: float) -> dict[str, Any]:
    if optimizer.kind not in ("sgd", "adam"):
        raise Unsupported(f"the optimizer {optimizer.kind}")
    options = {key: optimizer.options[key] for key in ADAM_DEFAULTS if optimizer.kind == "adam"}
    optimizer.require(**asdict(rule_of(Optimizer(optimizer.kind, options))))
    numbers = {"learning_rate": rate, **options}
    return {"type": optimizer.kind, **{key: np.float32(n) for key, n in numbers.items()}}


def _layer(node: Node) -> dict[str, Any]:
    rest = dict(node.options)
    entries = {"unit": rest.pop("units")}
    if node.op == "dense":
        entries["disable_bias"] = not rest.pop("bias")
    else:
        biases = rest.pop("biases")
        entries |= {"disable_bias": biases == 0, "integrate_bias": biases == 1}
        entries["return_sequences"] = rest.pop("return_sequences")
        for ours, theirs in (
            ("activation", "hidden_state_activation"),
            ("gate_activation", "recurrent_activation"),
        ):
            if rest.get(ours) in _ACTIVATIONS:
                entries[theirs] = _ACTIVATIONS[rest.pop(ours)]
        if node.op == "gru":
            entries["reset_after"] = rest.pop("reset_after")
        if node.op == "lstm" and rest["direction"] == "bidirectional":
            entries["bidirectional"] = bool(rest.pop("direction"))
    defaults = op_of(Node(node.name, node.op, {"units": entries["unit"]}))
    node.require(**{name: getattr(defaults, name) for name in rest})
    return entries
