"""What sets a case apart, as short phrases such as `direction=reverse` or `lengths`."""

from collections.abc import Iterator

from backproof.model.case import Case, has_empty_tensors
from backproof.model.options import op_of, rule_of
from backproof.model.spec import declaration_of
from backproof.ops.traits import Trait
from backproof.tensors.names import role_of

VECTOR = 16


def subjects(case: Case) -> dict[str, set[Trait]]:
    """The case's ops, optimizer and loss, each with the traits that it has here."""
    shared = set(_case_traits(case))
    found: dict[str, set[Trait]] = {case.loss: set(shared)} if case.loss else {}
    if case.optimizer:
        found[case.optimizer.kind] = shared.union(rule_of(case.optimizer).traits())
    for node in case.nodes:
        traits = found.setdefault(node.op, set(shared))
        traits.update(op_of(node).traits())
        given = {port for step in case.steps for port in step.inputs(node.name)}
        for name, port in declaration_of(node).inputs.items():
            if port.optional:
                traits.add(Trait(name) if name in given else Trait(f"no {name}", usual=True))
        seeded = {name for step in case.steps for name in step.upstream(node.name)}
        traits.update(Trait(f"a gradient on {name}", name == "y") for name in seeded)
    return found


def has_sparse_gradients(case: Case) -> bool:
    """Whether a step gives one, or a node computes one."""
    given = any(role_of(name) == "rows" for step in case.steps for name in step.tensors)
    return given or any(op_of(node).has_sparse_gradient() for node in case.nodes)


def _case_traits(case: Case) -> Iterator[Trait]:
    roles = {role_of(name) for name in (*case.initial, *case.steps[0].tensors)}
    sparse = "rows" in roles or any(op_of(node).has_sparse_gradient() for node in case.nodes)
    present = {
        "several steps": len(case.steps) > 1,
        "inference": any(step.mode == "infer" for step in case.steps),
        "carried state": any(step.carry for step in case.steps),
        "a changing learning rate": len({s.learning_rate for s in case.steps if s.updates}) > 1,
        "master weights": "master" in roles,
        "tied weights": bool(case.tied),
        "frozen tensors": bool(case.frozen),
        "a weight without a gradient": any(step.no_grad for step in case.steps),
        "accumulated gradients": any(step.accumulate for step in case.steps),
        "given slots": "slot" in roles,
        "sparse gradients": sparse,
        "mixed dtypes": bool(case.float32),
        "strided arrays": bool(case.strides),
        "broadcast arrays": "broadcast" in case.strides.values(),
        "shared arrays": case.shared,
        "empty tensors": has_empty_tensors(case),
        "a mesh": bool(case.mesh),
        f"a weight of {VECTOR} or more elements": any(
            weight.size >= VECTOR for weight in case.weights.values()
        ),
    }
    general = ("several steps", f"a weight of {VECTOR} or more elements")
    return (Trait(phrase, phrase in general) for phrase, holds in present.items() if holds)
