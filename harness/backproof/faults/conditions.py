"""Say which cases run the code that has a bug."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from backproof.model.case import Case
from backproof.model.options import op_of, rule_of
from backproof.model.spec import Node, declaration_of
from backproof.ops.declaration import O, Op

Kinds: TypeAlias = type[O] | tuple[type[O], ...]
"""Declarations from `backproof.ops`. A base class, such as `Recurrent`, includes its heirs."""
When: TypeAlias = Callable[[O], object]
Applies: TypeAlias = Callable[[Case], bool]


def always(options: object) -> bool:
    return True


def uses(
    kinds: Kinds[O], when: When[O] = always, *, given: Collection[str] = (), backward: bool = False
) -> Applies:
    """The case has one of these ops or optimizers, with options that satisfy `when`.

    `given` names optional inputs that the op must get, and `backward` asks for a backward pass.
    """

    def fits(options: object) -> object:
        return isinstance(options, kinds) and when(options)

    def applies(case: Case) -> bool:
        if case.optimizer and fits(rule_of(case.optimizer)):
            return True
        found = any(
            fits(op_of(node)) and all(_gets(case, node, p) for p in given) for node in case.nodes
        )
        return found and (not backward or any(step.differentiates for step in case.steps))

    return applies


def activations(op: Op) -> dict[str, str]:
    """The op's options that name an activation function."""
    return {k: getattr(op, k) for k in ("activation", "gate_activation") if hasattr(op, k)}


def both(first: Applies, second: Applies) -> Applies:
    return lambda case: first(case) and second(case)


def _gets(case: Case, node: Node, port: str) -> bool:
    carried = port in declaration_of(node).carries
    return port in node.sources or any(
        f"{node.name}/input/{port}" in step.tensors or (carried and step.carry)
        for step in case.steps
    )
