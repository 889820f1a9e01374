"""Derive from the declarations which tensors each step computes, refusing an invalid case."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from backproof.model.case import Case, Step
from backproof.model.limits import check_parts, check_spec, count_elements
from backproof.model.placement import check_placements, placement_tensors
from backproof.model.spec import Node
from backproof.model.validity import (
    check_given,
    check_graph,
    check_inputs,
    check_references,
    check_step,
)
from backproof.ops import OPTIMIZERS
from backproof.ops.declaration import Op, Shapes, declared
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape, is_integer
from backproof.tensors.names import qualify, role_of, select, state_name, with_role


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
        update = _plan_update(case)
        plans: list[StepPlan] = []
        known: dict[object, tuple[StepPlan, int]] = {}
        elements = 0
        for number, step in enumerate(case.steps):
            try:
                check_step(case, step, number)
                # Long optimizer runs repeat one signature, but indices need a look every time.
                key = [(k, v.shape, is_integer(v) and v.tobytes()) for k, v in step.tensors.items()]
                signature = (step.mode, step.updates, *key)
                if signature not in known:
                    known[signature] = _plan_step(case, step, ops, update)
                planned, size = known[signature]
                plans.append(planned)
                elements += size
                if step.carry:
                    _check_carry(case, step, ops, plans[-2], plans[-1])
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
    rule = case.optimizer and declared(OPTIMIZERS, case.optimizer.kind, case.optimizer.options)
    update: StepPlan = {}
    for name, weight in case.weights.items():
        for slot in rule.slots() if rule else ():
            update[state_name(name, slot)] = Declared(weight.shape, required=False)
        master = with_role(name, "master")
        if master in case.initial and not case.nodes and name not in case.float32:
            update[master] = Declared(weight.shape)
        update[name] = Declared(weight.shape)
    for name, value in case.initial.items():
        check_given(name, value, {k: v.shape for k, v in update.items()}, integer=False)
    return update


def _plan_step(
    case: Case, step: Step, ops: Mapping[str, Op], update: StepPlan
) -> tuple[StepPlan, int]:
    allowed: dict[str, Shape] = {}
    indices: set[str] = set()
    held = [(name, value.shape) for name, value in (case.initial | step.tensors).items()]
    if case.nodes:
        computed = _plan_passes(case, step, ops, allowed, indices, held)
    else:
        computed = {}
        _allow_gradients(case, step, allowed, indices)
    for name, value in step.tensors.items():
        check_given(name, value, allowed, integer=name in indices)
    check_placements(case, step)
    placed = {k: Declared(v.shape) for k, v in placement_tensors(case, step).items()}
    planned = placed | computed | (update if step.updates else {})
    return planned, count_elements([*((k, v.shape) for k, v in planned.items()), *held])


def _plan_passes(
    case: Case,
    step: Step,
    ops: Mapping[str, Op],
    allowed: dict[str, Shape],
    indices: set[str],
    held: list[tuple[str, Shape]],
) -> StepPlan:
    """Plan both passes, noting which given tensors they can take and what they hold meanwhile."""
    known = {name: value.shape for name, value in step.tensors.items()}
    inner = {source.split("/")[0] for node in case.nodes for source in node.sources.values()}
    forward: StepPlan = {}
    backward: StepPlan = {}
    weights: dict[str, Shape] = {}
    for node in case.nodes:
        op = ops[node.name]
        shapes = node_shapes(node, op, known)
        given = _input_shapes(node, known)
        check_inputs(node, op, shapes, given, step)
        free = {port: shape for port, shape in shapes.inputs.items() if port not in node.sources}
        allowed |= qualify(free, node.name, "input")
        indices |= {f"{node.name}/input/{p}" for p in free if op.inputs[p].kind == "index"}
        if step.mode == "train":
            allowed |= qualify(shapes.outputs, node.name, "upstream")
        held.append((f"the workspace of node {node.name}", op.workspace(shapes)))
        for name, shape in qualify(shapes.outputs, node.name, "output").items():
            known[name] = shape
            forward[name] = Declared(shape, required=node.name not in inner)

        seeded = step.upstream(node.name) or (node is case.nodes[-1] and "label" in step.tensors)
        if step.differentiates and not seeded and node.name not in inner:
            raise InvalidCase(f"no gradient reaches node {node.name}")
        for name, shape in qualify(shapes.weights, node.name, "weight").items():
            if name not in case.initial:
                raise InvalidCase(f"{name} is missing")
            weights[name] = shape
        dx = {
            f"{node.name}/dx/{port}": Declared(shape, required=port not in node.sources)
            for port, shape in shapes.inputs.items()
            if port in given and op.inputs[port].kind == "real"
        }
        grads = {k: Declared(v) for k, v in qualify(shapes.weights, node.name, "grad").items()}
        backward = dx | grads | backward

    for name, value in case.weights.items():
        check_given(name, value, weights, integer=False)
    if case.loss:
        allowed["label"] = known[f"{case.nodes[-1].name}/output/y"]
        if "label" in step.tensors:
            forward["loss"] = Declared(())
    return forward | backward if step.differentiates else forward


def _allow_gradients(case: Case, step: Step, allowed: dict[str, Shape], indices: set[str]) -> None:
    for name, weight in case.weights.items():
        grad, rows = with_role(name, "grad"), with_role(name, "rows")
        if grad not in step.tensors:
            raise InvalidCase(f"{grad} is missing")
        allowed[grad] = weight.shape
        if rows in step.tensors and weight.ndim:
            listed = step.tensors[rows]
            allowed[grad], allowed[rows] = (listed.size, *weight.shape[1:]), (listed.size,)
            indices.add(rows)
            if ((listed < 0) | (listed >= len(weight))).any():
                raise InvalidCase(f"{rows} must lie between 0 and {len(weight) - 1}")


def _check_carry(
    case: Case, step: Step, ops: Mapping[str, Op], previous: StepPlan, current: StepPlan
) -> None:
    carried = [(node, *pair) for node in case.nodes for pair in ops[node.name].carries.items()]
    if not carried:
        raise InvalidCase("no node has a state to carry over")
    for node, port, output in carried:
        name = f"{node.name}/output/{output}"
        if port in step.inputs(node.name) or port in node.sources:
            raise InvalidCase(f"{port} of node {node.name} is both given and carried over")
        if previous[name].shape != current[name].shape:
            raise InvalidCase(f"{name} changes shape, so it cannot be carried over")
