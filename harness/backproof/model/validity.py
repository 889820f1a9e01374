"""The rules that a case's graph, steps and given tensors must keep."""

import math
from collections.abc import Iterable, Mapping

from backproof.model.case import Case, Step, passed_on
from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops import LOSSES
from backproof.ops.declaration import Op, Shapes
from backproof.system.errors import InvalidCase
from backproof.system.suggestions import did_you_mean
from backproof.tensors.arrays import Array, Shape, is_integer
from backproof.tensors.names import CASE_ID, WORD, parse, role, weight_of
from backproof.tensors.strides import repeated_axes


def check_id(id: str) -> None:
    if not CASE_ID.fullmatch(id):
        raise InvalidCase("an id is <family>/<name>, made of letters, digits and _ . + -")


def check_graph(case: Case) -> dict[str, Op]:
    """Return the op of each node."""
    check_id(case.id)
    if not any(step.checked for step in case.steps):
        raise InvalidCase("it has no checked step")
    if not case.nodes and not (case.optimizer and case.weights):
        raise InvalidCase("it needs nodes, or an optimizer and weights")
    if case.loss is not None and (case.loss not in LOSSES or not case.nodes):
        raise InvalidCase(f"the loss {case.loss!r} needs nodes and must be in {list(LOSSES)}")
    ops = {}
    for node in case.nodes:
        if node.name in ops or not WORD.fullmatch(node.name):
            raise InvalidCase(f"the node name {node.name!r} is used twice or is not a plain word")
        ops[node.name] = op_of(node)
    for name in case.weights:
        if name != weight_of(name) or not all(map(WORD.fullmatch, parse(name)[:3])):
            raise InvalidCase(f"the weight name {name!r} is not <node>/weight/<name>")
    return ops


def check_step(case: Case, step: Step, number: int) -> None:
    updates = case.optimizer is not None and (step.differentiates or not case.nodes)
    if (updates and not step.accumulate) != step.updates:
        raise InvalidCase("a step has a learning rate if, and only if, it updates the weights")
    if step.learning_rate is not None and not 0 <= step.learning_rate < math.inf:
        raise InvalidCase(f"the learning rate {step.learning_rate} is negative or not finite")
    if step.carry and not number:
        raise InvalidCase("the first step has no state to carry over")


def check_inputs(
    node: Node, op: Op, shapes: Shapes, given: Mapping[str, Shape], step: Step
) -> None:
    for port in shapes.inputs.keys() - given.keys():
        if not op.inputs[port].optional:
            raise InvalidCase(f"{node.name}/input/{port} is missing")
    for port, source in node.sources.items():
        if shapes.inputs.get(port) != given[port] or not op.inputs[port].differentiable:
            raise InvalidCase(f"node {node.name} cannot take {source} as {port}")
    for port in given.keys() & shapes.inputs.keys():
        _check_empty_axes(node, op, port, given[port])
    for port, value in step.inputs(node.name).items():
        if port in shapes.inputs and op.inputs[port].kind == "index":
            check_given(port, value, shapes.inputs, integer=True)
            low, high = op.index_ranges(shapes)[port]
            present = value[value != op.ignored_indices().get(port)]
            if ((present < low) | (present > high)).any():
                raise InvalidCase(f"{port} must lie between {low} and {high}")


def _check_empty_axes(node: Node, op: Op, port: str, shape: Shape) -> None:
    if all(shape):
        return
    declared = op.axes(port)
    spread = len(shape) - len(declared) + 1
    axes = [name for name in declared for _ in range(spread if name == "..." else 1)]
    for number, (axis, size) in enumerate(zip(axes, shape, strict=False)):
        if not size and axis not in op.may_be_empty:
            raise InvalidCase(f"axis {number} of {node.name}/input/{port} cannot be empty")


def check_given(name: str, value: Array, allowed: Mapping[str, Shape], *, integer: bool) -> None:
    if name not in allowed:
        raise InvalidCase(f"nothing takes the tensor {name}.{did_you_mean(name, allowed)}")
    if value.shape != allowed[name]:
        raise InvalidCase(f"{name} has shape {list(value.shape)}, not {list(allowed[name])}")
    if name == "label" and not value.size:
        raise InvalidCase("the label is empty, and the loss would be a mean of nothing")
    if is_integer(value) != integer:
        raise InvalidCase(f"{name} must hold {'integers' if integer else 'floating-point values'}")


def check_weights(case: Case, shapes: Mapping[str, Shape]) -> None:
    """`shapes` are those that the nodes declare."""
    weights = case.weights
    for name, tie in case.tied.items():
        weights[name] = weights[tie.weight].T if tie.transposed else weights[tie.weight]
    if missing := [name for name in shapes if name not in weights]:
        raise InvalidCase(f"{missing[0]} is missing")
    for name, value in weights.items():
        check_given(name, value, shapes, integer=False)


def check_references(case: Case, plans: Iterable[Iterable[str]]) -> None:
    given = case.initial | {k: v for step in case.steps for k, v in step.tensors.items()}
    strided = {name for name, value in given.items() if value.ndim} | passed_on(case)
    for field, names, known in (
        ("float32", case.float32, () if case.nodes else case.weights),
        ("exact", case.exact, {name for step in plans for name in step} if case.exact else ()),
        ("strides", case.strides, strided),
        ("placements", case.placements, {k for k in given if role(k).gradient}),
    ):
        for name in names:
            if name not in known:
                raise InvalidCase(f"{field} names {name}, to which it cannot apply")
    for name in (name for name, layout in case.strides.items() if layout == "broadcast"):
        if not any(repeated_axes(s.tensors[name]) for s in case.steps if name in s.tensors):
            raise InvalidCase(f"{name} is broadcast, but no step gives it equal along an axis")
