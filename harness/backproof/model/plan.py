"""Derive from the declarations which tensors each step computes, refusing an invalid case."""

import operator
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from backproof.model.case import Case, Step, carried_ports
from backproof.model.gradients import absent_gradients, check_frozen_and_tied, check_step_gradients
from backproof.model.limits import check_parts, check_spec, count_elements
from backproof.model.options import rule_of
from backproof.model.placement import check_placements, placement_tensors
from backproof.model.spec import Node
from backproof.model.validity import (
    check_given,
    check_graph,
    check_inputs,
    check_references,
    check_step,
    check_weights,
)
from backproof.ops.declaration import Op, Shapes
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape, is_integer
from backproof.tensors.names import parse, qualify, role_of, select, state_name, with_role
from backproof.tensors.roles import ROLES


class Declared(NamedTuple):
    shape: Shape
    required: bool = True


StepPlan: TypeAlias = dict[str, Declared]
"""The tensors of a step, in the order of their computation."""


class Survey(NamedTuple):
    plans: list[StepPlan]
    elements: int
    """How many numbers all the steps together read, hold meanwhile and compute."""


def plan(case: Case) -> list[StepPlan]:
    """Return the plan of each step, or raise `InvalidCase`."""
    return survey(case).plans


def survey(case: Case) -> Survey:
    try:
        check_spec(case)
        check_parts(case)
        ops = check_graph(case)
        check_frozen_and_tied(case)
        update = _plan_update(case)
        plans: list[StepPlan] = []
        known: dict[object, tuple[StepPlan, int]] = {}
        elements = 0
        for number, step in enumerate(case.steps):
            try:
                check_step_gradients(case, step, number)
                check_step(case, step, number)
                # Long optimizer runs repeat one signature, but indices need a look every time.
                key = [(k, v.shape, is_integer(v) and v.tobytes()) for k, v in step.tensors.items()]
                signature = (step.mode, step.updates, step.no_grad, *key)
                if signature not in known:
                    known[signature] = _plan_step(case, step, ops, update)
                planned, size = known[signature]
                plans.append(planned)
                elements += size
                _check_carry(case, step, ops, plans)
            except (InvalidCase, ValueError) as error:
                raise InvalidCase(f"step {number}: {error}") from None
        check_references(case, plans)
    except InvalidCase as error:
        raise InvalidCase(f"invalid case {case.id!r}: {error}") from None
    return Survey(plans, elements)


def node_shapes(node: Node, op: Op, known: Mapping[str, Shape]) -> Shapes:
    """Derive a node's shapes from those of the step's inputs and the earlier outputs."""
    try:
        return op.shapes(_input_shapes(node, known))
    except ValueError as error:
        raise InvalidCase(f"node {node.name}: {error}") from None


def _input_shapes(node: Node, known: Mapping[str, Shape]) -> dict[str, Shape]:
    for source in node.sources.values():
        if source not in known or role_of(source) != "output":
            raise InvalidCase(f"node {node.name} reads {source}, which no earlier node outputs")
    wired = {port: known[source] for port, source in node.sources.items()}
    return select(known, node.name, "input") | wired


def _plan_update(case: Case) -> StepPlan:
    """Plan the tensors of an update, and check the initial state against them."""
    rule = case.optimizer and rule_of(case.optimizer)
    update: StepPlan = {}
    for name, weight in case.weights.items():
        try:
            slots = rule.slot_shapes(weight.shape) if rule and name not in case.frozen else {}
        except ValueError as error:
            raise InvalidCase(f"{name}: {error}") from None
        for slot, shape in slots.items():
            update[state_name(name, slot)] = Declared(shape, ROLES["slot"].required)
        master = with_role(name, "master")
        if master in case.initial and name not in (*case.float32, *case.frozen):
            update[master] = Declared(weight.shape)
        update[name] = Declared(weight.shape)
    for name, value in case.initial.items():
        check_given(name, value, {k: v.shape for k, v in update.items()}, integer=False)
    return update


class _Passes(NamedTuple):
    """What one node, or all of a step, takes, holds meanwhile and computes."""

    takes: dict[str, Shape]
    indices: set[str]
    """Those of `takes` that hold integers."""
    weights: dict[str, Shape] = {}
    workspace: dict[str, Shape] = {}
    forward: StepPlan = {}
    backward: StepPlan = {}


def _plan_step(
    case: Case, step: Step, ops: Mapping[str, Op], update: StepPlan
) -> tuple[StepPlan, int]:
    passes = _plan_graph(case, step, ops) if case.nodes else _plan_given_gradients(case, step)
    for name, value in step.tensors.items():
        check_given(name, value, passes.takes, integer=name in passes.indices)
    check_placements(case, step)
    planned = {k: Declared(v.shape) for k, v in placement_tensors(case, step).items()}
    planned |= passes.forward
    if step.differentiates:
        absent = absent_gradients(case, step)
        planned |= {k: v for k, v in passes.backward.items() if k not in absent}
    planned |= update if step.updates else {}
    held = [(k, v.shape) for k, v in (case.initial | step.tensors).items()]
    held += passes.workspace.items()
    return planned, count_elements([*((k, v.shape) for k, v in planned.items()), *held])


def _plan_graph(case: Case, step: Step, ops: Mapping[str, Op]) -> _Passes:
    known = {name: value.shape for name, value in step.tensors.items()}
    inner = {parse(source).node for node in case.nodes for source in node.sources.values()}
    whole = _Passes({}, set(), {}, {})
    for node in case.nodes:
        own = _plan_node(node, ops[node.name], step, known, inner=node.name in inner)
        known |= {name: output.shape for name, output in own.forward.items()}
        seeded = step.upstream(node.name) or (node is case.nodes[-1] and "label" in step.tensors)
        if step.differentiates and not seeded and node.name not in inner:
            raise InvalidCase(f"no gradient reaches node {node.name}")
        joined = _Passes(*map(operator.or_, whole, own))
        whole = joined._replace(backward=own.backward | whole.backward)
    check_weights(case, whole.weights)
    if case.loss:
        whole.takes["label"] = known[f"{case.nodes[-1].name}/output/y"]
        whole.forward.update({"loss": Declared(())} if "label" in step.tensors else {})
    return whole


def _plan_node(
    node: Node, op: Op, step: Step, known: Mapping[str, Shape], *, inner: bool
) -> _Passes:
    shapes, given = node_shapes(node, op, known), _input_shapes(node, known)
    check_inputs(node, op, shapes, given, step)
    free = {port: shape for port, shape in shapes.inputs.items() if port not in node.sources}
    seedable = {k: v for k, v in shapes.outputs.items() if op.outputs[k].differentiable}
    upstream = qualify(seedable, node.name, "upstream") if step.mode == "train" else {}
    dx = {
        f"{node.name}/dx/{port}": Declared(shape, required=port in free)
        for port, shape in shapes.inputs.items()
        if port in given and op.inputs[port].differentiable
    }
    return _Passes(
        takes=qualify(free, node.name, "input") | upstream,
        indices={f"{node.name}/input/{port}" for port in free if op.inputs[port].kind == "index"},
        weights=qualify(shapes.weights, node.name, "weight"),
        workspace={f"the workspace of node {node.name}": op.workspace(shapes)},
        forward={
            f"{node.name}/output/{k}": Declared(v, not inner or op.outputs[k].kind == "state")
            for k, v in shapes.outputs.items()
        },
        backward=dx | {f"{node.name}/grad/{k}": Declared(v) for k, v in shapes.weights.items()},
    )


def _plan_given_gradients(case: Case, step: Step) -> _Passes:
    takes, indices = {}, set()
    for name, weight in case.weights.items():
        if name in step.no_grad:
            continue
        grad, rows = with_role(name, "grad"), with_role(name, "rows")
        if grad not in step.tensors:
            raise InvalidCase(f"{grad} is missing")
        takes[grad] = weight.shape
        if rows in step.tensors and weight.ndim:
            listed = step.tensors[rows]
            takes[grad], takes[rows] = (listed.size, *weight.shape[1:]), (listed.size,)
            indices.add(rows)
            if ((listed < 0) | (listed >= len(weight))).any():
                raise InvalidCase(f"{rows} must lie between 0 and {len(weight) - 1}")
    return _Passes(takes, indices)


def _check_carry(case: Case, step: Step, ops: Mapping[str, Op], plans: list[StepPlan]) -> None:
    carried = list(carried_ports(case, step))
    if step.carry and all(ops[node.name].inputs[port].kind == "state" for node, port, _ in carried):
        raise InvalidCase("no node has a state to carry over")
    for node, port, name in carried:
        if len(plans) == 1:
            raise InvalidCase(f"{node.name}/input/{port} is missing")
        if port in step.inputs(node.name) or port in node.sources:
            raise InvalidCase(f"{port} of node {node.name} is both given and carried over")
        if plans[-2][name].shape != plans[-1][name].shape:
            raise InvalidCase(f"{name} changes shape, so it cannot be carried over")
