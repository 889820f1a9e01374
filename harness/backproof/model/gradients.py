"""Which gradients a step computes, given its frozen and tied weights."""

from collections.abc import Mapping

from backproof.model.case import Case, Step
from backproof.model.options import op_of
from backproof.model.spec import Node, declaration_of
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Tensors
from backproof.tensors.names import gradient_of, parse, role_of, select, weight_of


def owner_of(case: Case, weight: str) -> str:
    """The name under which a weight is stored, differentiated and updated."""
    return case.tied[weight].weight if weight in case.tied else weight


def unneeded(case: Case, step: Step) -> set[str]:
    """The inputs and weights that get no gradient in a step.

    That includes an input from an earlier node, if nothing behind it gets one.
    """
    names = {*case.frozen, *step.no_grad}
    if not names:
        return names
    names |= {name for name in case.tied if owner_of(case, name) in names}
    idle: set[str] = set()
    for node in case.nodes:
        fed = (port for port, source in node.sources.items() if parse(source).node in idle)
        names |= {f"{node.name}/input/{port}" for port in fed}
        if variables(case, step, node) <= names:
            idle.add(node.name)
    return names


def variables(case: Case, step: Step, node: Node) -> set[str]:
    """The inputs and weights of a node that can have a gradient."""
    declared = declaration_of(node).inputs
    ports = (step.inputs(node.name).keys() | node.sources.keys()) & declared.keys()
    inputs = {f"{node.name}/input/{port}" for port in ports if declared[port].differentiable}
    weights = select(dict.fromkeys([*case.weights, *case.tied]), node.name, "weight")
    return inputs | {f"{node.name}/weight/{name}" for name in weights}


def absent_gradients(case: Case, step: Step) -> set[str]:
    """The `dx` and `grad` that a step does not have. A tied weight's is part of its owner's."""
    return set(map(gradient_of, unneeded(case, step) | case.tied.keys()))


def own_gradients(case: Case, steps: Mapping[int, Tensors], number: int) -> Tensors:
    """A step's tensors, less what the steps before it had accumulated."""
    if not (number and case.steps[number - 1].accumulate):
        return steps[number]
    held = {k: v for k, v in steps[number - 1].items() if role_of(k) == "grad"}
    return {k: v - held[k] if k in held else v for k, v in steps[number].items()}


def is_unstarted(case: Case, number: int, name: str) -> bool:
    """Whether it is a slot of a weight that has had no gradient yet. Optimizers make those late."""
    if role_of(name) != "slot" or name in case.initial:
        return False
    return all(weight_of(name) in step.no_grad for step in case.steps[: number + 1] if step.updates)


def check_frozen_and_tied(case: Case) -> None:
    given = {name for step in case.steps for node in case.nodes for name in _given(step, node)}
    for name in case.frozen:
        if not case.nodes or (name not in case.weights and name not in given):
            raise InvalidCase(f"frozen names {name}, which is no node's own weight or real input")
    if case.optimizer and case.frozen and not case.trained:
        raise InvalidCase("every weight is frozen, so the optimizer has none")
    order = {node.name: number for number, node in enumerate(case.nodes)}
    for name, tie in case.tied.items():
        user, owner = (order.get(parse(one).node, -1) for one in (name, tie.weight))
        if tie.weight not in case.weights or not 0 <= owner <= user:
            raise InvalidCase(
                f"{name} is tied to {tie.weight}, which is no weight of that node or an earlier one"
            )
        if name in case.initial:
            raise InvalidCase(f"{name} is tied to {tie.weight}, so it has no values of its own")
        if tie.transposed and case.weights[tie.weight].ndim != 2:
            raise InvalidCase(f"{name} is the transpose of {tie.weight}, which is no matrix")
    sharing = {parse(one).node for name in case.tied for one in (name, owner_of(case, name))}
    accumulates = any(step.accumulate for step in case.steps)
    for node in case.nodes:
        if (accumulates or node.name in sharing) and op_of(node).has_sparse_gradient():
            raise InvalidCase(f"the sparse gradient of {node.name} cannot be added to another")


def _given(step: Step, node: Node) -> list[str]:
    real = (name for name, port in declaration_of(node).inputs.items() if port.differentiable)
    return [name for port in real if (name := f"{node.name}/input/{port}") in step.tensors]


def check_step_gradients(case: Case, step: Step, number: int) -> None:
    for name in step.no_grad:
        if name not in case.trained:
            raise InvalidCase(f"no_grad names {name}, which is no weight that the case trains")
    if step.no_grad and not (step.differentiates or step.updates):
        raise InvalidCase("no_grad needs a backward pass or an update")
    if step.updates and step.no_grad and case.trained.keys() <= set(step.no_grad):
        raise InvalidCase("no weight has a gradient, so there is nothing to update")
    names = unneeded(case, step) if step.differentiates else None
    if names and all(variables(case, step, node) <= names for node in case.nodes):
        raise InvalidCase("it has a backward pass, but nothing needs a gradient")
    if step.accumulate:
        following = case.steps[number + 1 : number + 2]
        if not (following and step.differentiates and following[0].differentiates):
            raise InvalidCase("a step that accumulates needs a backward pass, as does the next")
        if set(step.no_grad) != set(following[0].no_grad):
            raise InvalidCase("a step that accumulates must have the next step's no_grad")
