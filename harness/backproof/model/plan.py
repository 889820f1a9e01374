"""Derive from the declarations which tensors each step computes, refusing an invalid case."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from backproof.arrays import Array, Shape, is_integer
from backproof.errors import InvalidCase
from backproof.model.case import Case, Step
from backproof.model.limits import check_parts, check_spec, count_elements
from backproof.model.names import CASE_ID, WORD, qualify, role_of, select, state_name, with_role
from backproof.model.placement import check_placements, placement_tensors
from backproof.model.spec import Node
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.ops.declaration import Op, Shapes, declared
from backproof.suggestions import did_you_mean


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
        ops = _check_graph(case)
        update = _plan_update(case)
        plans: list[StepPlan] = []
        known: dict[object, tuple[StepPlan, int]] = {}
        elements = 0
        for number, step in enumerate(case.steps):
            try:
                _check_step(case, step, number)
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
        _check_references(case, plans)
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


def _check_graph(case: Case) -> dict[str, Op]:
    if not CASE_ID.fullmatch(case.id):
        raise InvalidCase("an id is <family>/<name>, made of letters, digits and _ . + -")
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
        ops[node.name] = declared(OPS, node.op, node.options)
    for name in case.weights:
        parts = name.split("/")
        if len(parts) != 3 or not all(map(WORD.fullmatch, parts)):
            raise InvalidCase(f"the weight name {name!r} is not <node>/weight/<name>")
    return ops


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
        _check_given(name, value, {k: v.shape for k, v in update.items()}, integer=False)
    return update


def _check_step(case: Case, step: Step, number: int) -> None:
    updates = case.optimizer is not None and (step.differentiates or not case.nodes)
    if updates != step.updates:
        raise InvalidCase("a step has a learning rate if, and only if, it updates the weights")
    if step.learning_rate is not None and not 0 <= step.learning_rate < math.inf:
        raise InvalidCase(f"the learning rate {step.learning_rate} is negative or not finite")
    if step.carry and not number:
        raise InvalidCase("the first step has no state to carry over")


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
        _check_given(name, value, allowed, integer=name in indices)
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
        _check_inputs(node, op, shapes, given, step)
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
        _check_given(name, value, weights, integer=False)
    if case.loss:
        allowed["label"] = known[f"{case.nodes[-1].name}/output/y"]
        if "label" in step.tensors:
            forward["loss"] = Declared(())
    return forward | backward if step.differentiates else forward


def _check_inputs(
    node: Node, op: Op, shapes: Shapes, given: Mapping[str, Shape], step: Step
) -> None:
    for port in shapes.inputs.keys() - given.keys():
        if not op.inputs[port].optional:
            raise InvalidCase(f"{node.name}/input/{port} is missing")
    for port, source in node.sources.items():
        if shapes.inputs.get(port) != given[port] or op.inputs[port].kind != "real":
            raise InvalidCase(f"node {node.name} cannot take {source} as {port}")
    indices = {}
    for port, value in step.inputs(node.name).items():
        if port in shapes.inputs and op.inputs[port].kind == "index":
            _check_given(port, value, shapes.inputs, integer=True)
            indices[port] = value
    if indices:
        op.check_indices(indices, shapes)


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


def _check_given(name: str, value: Array, allowed: Mapping[str, Shape], *, integer: bool) -> None:
    if name not in allowed:
        raise InvalidCase(f"nothing takes the tensor {name}.{did_you_mean(name, allowed)}")
    if value.shape != allowed[name]:
        raise InvalidCase(f"{name} has shape {list(value.shape)}, not {list(allowed[name])}")
    if not value.size:
        raise InvalidCase(f"{name} is empty")
    if is_integer(value) != integer:
        raise InvalidCase(f"{name} must hold {'integers' if integer else 'floating-point values'}")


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


def _check_references(case: Case, plans: list[StepPlan]) -> None:
    given = case.initial | {k: v for step in case.steps for k, v in step.tensors.items()}
    for field, names, known in (
        ("float32", case.float32, () if case.nodes else case.weights),
        ("exact", case.exact, {name for step in plans for name in step} if case.exact else ()),
        ("strides", case.strides, {name for name, value in given.items() if value.ndim}),
        ("placements", case.placements, {k for k in given if role_of(k) in ("input", "weight")}),
    ):
        for name in names:
            if name not in known:
                raise InvalidCase(f"{field} names {name}, to which it cannot apply")
