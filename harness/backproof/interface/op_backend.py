"""A backend that walks the graph and the steps, so that its author supplies one op at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from backproof.interface.backend import Backend
from backproof.model.case import Case, Step
from backproof.model.spec import Node, Optimizer
from backproof.ops import OPS
from backproof.system.errors import Malformed, Unsupported
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors, dense
from backproof.tensors.names import qualify, select, state_name, with_role

T = TypeVar("T")
Loss: TypeAlias = Callable[[Array, Array], tuple[Any, Array]]
"""Takes `y` and the label; returns the loss and its gradient with respect to `y`."""


class Layer:
    """One node. The object lives through all the steps of a case."""

    def __init__(self, node: Node, dtype: str) -> None:
        self.node = node
        self.dtype = dtype

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        """Return the outputs by name. An optional input that the step omits is absent.

        The inputs may be overwritten. The weights are the optimizer's, and must stay as they are.
        """
        raise NotImplementedError

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        """Return the gradients of the latest `forward`, by input and weight name.

        `upstream` holds the gradients of some of the outputs; an absent one is zero.
        """
        raise Unsupported(f"no backward pass for {self.node.op}")


class Updater:
    """An optimizer. The object lives through all the steps of a case.

    `state` has, under each weight's full name, the arrays `weight` and, where the case gives
    them, `master` and slots such as `velocity`.
    """

    def __init__(self, optimizer: Optimizer, state: dict[str, Tensors]) -> None:
        self.optimizer = optimizer
        self.state = state

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        """Update every weight and return the new state. Slots may be left out of it."""
        raise NotImplementedError


class OpBackend(Backend):
    """Fill in the three tables. A case that needs anything else is reported as unsupported."""

    ops: Mapping[str, Callable[..., Layer]] = {}
    optimizers: Mapping[str, Callable[..., Updater]] = {}
    losses: Mapping[str, Callable[..., tuple[Any, Array]]] = {}

    def make_layer(self, node: Node, dtype: str) -> Layer:
        return entry(self.ops, node.op, "op")(node, dtype)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        return entry(self.optimizers, optimizer.kind, "optimizer")(optimizer, state)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        return entry(self.losses, kind, "loss")

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if case.mesh:
            raise Unsupported("no sharding")
        trains = self.scope == "training"
        layers = {node.name: self.make_layer(node, dtype) for node in case.nodes}
        loss = self.make_loss(case.loss, dtype) if case.loss and trains else None
        updater = None
        if case.optimizer and trains:
            updater = self.make_updater(case.optimizer, case.optimizer_state())

        weights = case.weights
        previous: Tensors = {}
        for step in case.steps:
            tensors = _forward(case, step, layers, weights, previous)
            seeds = dict(step.tensors)
            if loss and "label" in step.tensors:
                y = f"{case.nodes[-1].name}/output/y"
                tensors["loss"], dy = map(_copy, loss(_copy(tensors[y]), step.tensors["label"]))
                _add(seeds, with_role(y, "upstream"), dy)
            gradients = {} if case.nodes else case.gradients(step)
            if trains and step.differentiates:
                gradients = _backward(case, step, layers, seeds, tensors)
            if updater and step.learning_rate is not None:
                state = updater.step(gradients, step.learning_rate)
                _expect_mapping(state, f"step() of {type(updater).__name__}", "states by weight")
                for name, parts in state.items():
                    _expect_mapping(parts, f"step(), for {name},", "`weight` and any slots")
                weights = {name: parts["weight"] for name, parts in state.items()}
                for name, parts in state.items():
                    tensors |= {state_name(name, part): value for part, value in parts.items()}
            yield tensors
            previous = tensors


def entry(table: Mapping[str, T], name: str, what: str) -> T:
    if name not in table:
        raise Unsupported(f"no {name} {what}")
    return table[name]


def _expect_mapping(value: object, method: str, contents: str) -> None:
    if not isinstance(value, Mapping):
        raise Malformed(f"{method} must return a mapping of {contents}, not {type(value).__name__}")


def _add(sums: Tensors, name: str, term: Array) -> None:
    sums[name] = sums[name] + term if name in sums else term


def _copy(value: Any) -> Any:
    """Layers, losses and optimizers may share their buffers and overwrite what they are given."""
    if isinstance(value, SparseRows):
        return value._replace(rows=_copy(value.rows), values=_copy(value.values))
    return None if value is None else np.asarray(value).copy()


def _forward(
    case: Case, step: Step, layers: Mapping[str, Layer], weights: Tensors, previous: Tensors
) -> Tensors:
    tensors: Tensors = {}
    for node in case.nodes:
        inputs = step.inputs(node.name)
        inputs |= {port: _copy(tensors[source]) for port, source in node.sources.items()}
        if step.carry:
            for port, output in OPS[node.op].carries.items():
                inputs[port] = _copy(previous[f"{node.name}/output/{output}"])
        own = select(weights, node.name, "weight")
        outputs = layers[node.name].forward(inputs, own, step.mode == "train")
        _expect_mapping(outputs, f"forward() of {node.op}", "outputs by name, such as `y`")
        tensors |= qualify({k: _copy(v) for k, v in outputs.items()}, node.name, "output")
    return tensors


def _backward(
    case: Case, step: Step, layers: Mapping[str, Layer], seeds: Tensors, tensors: Tensors
) -> dict[str, Gradient]:
    """Add `dx` and `grad` to `tensors`, and return the gradients for the optimizer."""
    gradients: dict[str, Gradient] = {}
    for node in reversed(case.nodes):
        ports = OPS[node.op].inputs
        given = step.inputs(node.name).keys() | node.sources.keys()
        found = layers[node.name].backward(select(seeds, node.name, "upstream"))
        _expect_mapping(found, f"backward() of {node.op}", "gradients by input and weight name")
        for name, gradient in found.items():
            if name not in ports:
                gradients[f"{node.name}/weight/{name}"] = _copy(gradient)
                tensors[f"{node.name}/grad/{name}"] = _copy(dense(gradient))
            elif name in given and ports[name].kind == "real":
                tensors[f"{node.name}/dx/{name}"] = _copy(dense(gradient))
                if name in node.sources:
                    _add(seeds, with_role(node.sources[name], "upstream"), _copy(dense(gradient)))
    return gradients
