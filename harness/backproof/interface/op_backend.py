"""A backend whose author supplies a forward and a backward pass for each op, on NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from backproof.interface.tables import TableBackend, entry, updater_for
from backproof.interface.walk import (
    Accumulator,
    Named,
    expect_mapping,
    forward_pass,
    run_steps,
    tied_weights,
)
from backproof.model.case import Case, Step
from backproof.model.gradients import owner_of, unneeded, variables
from backproof.model.spec import Node, declaration_of
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors, dense
from backproof.tensors.names import gradient_of, is_debug, parse, qualify, select, with_role
from backproof.tensors.strides import laid_out

Loss: TypeAlias = Callable[[Array, Array], tuple[Any, Array]]
"""Takes `y` and the label; returns the loss and its gradient with respect to `y`."""


class Layer:
    """One node. The object lives through all the steps of a case."""

    frozen: frozenset[str] = frozenset()
    """The inputs and weights whose gradients this step does not need. Set before `forward`."""

    def __init__(self, node: Node, dtype: str) -> None:
        self.node = node
        self.dtype = dtype

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        """Return the outputs by name. An optional input that the step omits is absent.

        The inputs may be overwritten, unless the case is `shared` or they are broadcast. The
        weights are the optimizer's, and must stay as they are.
        """
        raise NotImplementedError

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        """Return the gradients of the latest `forward`, by input and weight name.

        `upstream` holds the gradients of some of the outputs; an absent one is zero.
        """
        raise Unsupported(f"no backward pass for {self.node.op}")


class OpBackend(TableBackend):
    """Fill in the tables: a `Layer` for each op, an `Updater` for each optimizer, and losses."""

    def make_layer(self, node: Node, dtype: str) -> Layer:
        layer: Layer = entry(self.ops, node.op, "op")(node, dtype)
        return layer

    def make_loss(self, kind: str, dtype: str) -> Loss:
        return entry(self.losses, kind, "loss")

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if case.mesh:
            raise Unsupported("no sharding")
        trains = self.scope == "training"
        layers = {node.name: self.make_layer(node, dtype) for node in case.nodes}
        loss = self.make_loss(case.loss, dtype) if case.loss and trains else None
        accumulator = Accumulator(self.accumulate)
        freezes = case.frozen or any(step.no_grad for step in case.steps)

        def passes(step: Step, weights: Tensors, state: Tensors) -> tuple[Tensors, Named]:
            frozen = [parse(name) for name in unneeded(case, step)]
            for name, layer in layers.items() if freezes else ():
                layer.frozen = frozenset(one.tensor for one in frozen if one.node == name)
            given = step.tensors | weights | {name: _copy(value) for name, value in state.items()}
            given |= tied_weights(case, weights, _transposed)
            tensors: Tensors = {}
            apply = partial(_forward, case, layers, step.mode == "train", tensors)
            outputs = forward_pass(case, given, apply)
            seeds = dict(step.tensors)
            if loss and "label" in step.tensors:
                y = f"{case.nodes[-1].name}/output/y"
                value, dy = loss(_handed(case, y, outputs[y]), step.tensors["label"])
                tensors["loss"] = _copy(value)
                _add(case, seeds, with_role(y, "upstream"), dy)
            if not (trains and step.differentiates):
                return tensors, {}
            uses = _backward(case, step, layers, seeds, tensors)
            gradients = accumulator.total(step, _by_owner(case, uses))
            tensors |= {gradient_of(name): _copy(dense(g)) for name, g in gradients.items()}
            return tensors, gradients

        yield from run_steps(case, passes, updater_for(self, case))


def _transposed(matrix: Any) -> Array:
    return np.asarray(matrix).T.copy()


def _by_owner(case: Case, uses: Named) -> Named:
    """Sum the gradients of each weight's uses."""
    sums: Named = {}
    for name, gradient in uses.items():
        owner = owner_of(case, name)
        term = _transposed(gradient) if name != owner and case.tied[name].transposed else gradient
        sums[owner] = sums[owner] + term if owner in sums else term
    return sums


def _add(case: Case, sums: Tensors, name: str, term: Array) -> None:
    sums[name] = _handed(case, name, sums[name] + np.asarray(term) if name in sums else term)


def _handed(case: Case, name: str, value: Any) -> Any:
    """An output or a gradient, as the next piece gets it."""
    if name in case.strides:
        return laid_out(np.asarray(value), case.strides[name])
    return np.asarray(value) if case.shared else _copy(value)


def _copy(value: Any) -> Any:
    """Layers, losses and optimizers may share their buffers and overwrite what they are given."""
    if isinstance(value, SparseRows):
        return value._replace(rows=_copy(value.rows), values=_copy(value.values))
    return None if value is None else np.asarray(value).copy()


def _forward(
    case: Case,
    layers: Mapping[str, Layer],
    training: bool,
    tensors: Tensors,
    node: Node,
    inputs: Tensors,
    weights: Tensors,
) -> Tensors:
    """Add the outputs to `tensors` as they are now, and return them for their readers."""
    inputs |= {port: _handed(case, name, inputs[port]) for port, name in node.sources.items()}
    outputs = layers[node.name].forward(inputs, weights, training)
    expect_mapping(outputs, f"forward() of {node.op}", "outputs by name, such as `y`")
    copies = {name: _copy(value) for name, value in outputs.items()}
    tensors |= qualify(copies, node.name, "output")
    return outputs if case.shared else copies


def _backward(
    case: Case, step: Step, layers: Mapping[str, Layer], seeds: Tensors, tensors: Tensors
) -> dict[str, Gradient]:
    """Add `dx` to `tensors`, and return the gradients of each node's weights."""
    gradients: dict[str, Gradient] = {}
    frozen = unneeded(case, step)
    for node in reversed(case.nodes):
        if frozen and variables(case, step, node) <= frozen:
            continue
        ports = declaration_of(node).inputs
        given = step.inputs(node.name).keys() | node.sources.keys()
        found = layers[node.name].backward(select(seeds, node.name, "upstream"))
        expect_mapping(found, f"backward() of {node.op}", "gradients by input and weight name")
        for name, gradient in found.items():
            if f"{node.name}/{'input' if name in ports else 'weight'}/{name}" in frozen:
                continue
            if is_debug(name):
                tensors[f"{node.name}/grad/{name}"] = _copy(gradient)
            elif name not in ports:
                gradients[f"{node.name}/weight/{name}"] = _copy(gradient)
            elif name in given and ports[name].differentiable:
                tensors[f"{node.name}/dx/{name}"] = _copy(dense(gradient))
                if name in node.sources:
                    _add(case, seeds, with_role(node.sources[name], "upstream"), dense(gradient))
    return gradients
