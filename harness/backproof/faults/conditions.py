"""Say which cases run the code that has a bug."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from backproof.model.case import Case
from backproof.model.spec import Node
from backproof.ops import OPS

Options: TypeAlias = Mapping[str, Any]
When: TypeAlias = Callable[[Options], object]
Applies: TypeAlias = Callable[[Case], bool]

RECURRENT = ("rnn", "lstm", "gru")
CORRECTING = ("adam", "adamax", "nadam", "lamb")
"""The rules with a bias correction."""


def always(options: Options) -> bool:
    return True


def uses(
    kinds: Collection[str],
    when: When = always,
    *,
    given: Collection[str] = (),
    backward: bool = False,
) -> Applies:
    """The case has one of these ops or optimizers, with options that satisfy `when`.

    `given` names optional inputs that the op must get, and `backward` asks for a backward pass.
    """

    def applies(case: Case) -> bool:
        if case.optimizer and case.optimizer.kind in kinds and when(case.optimizer.options):
            return True
        found = any(
            node.op in kinds and when(node.options) and all(_gets(case, node, p) for p in given)
            for node in case.nodes
        )
        return found and (not backward or any(step.differentiates for step in case.steps))

    return applies


def both(first: Applies, second: Applies) -> Applies:
    return lambda case: first(case) and second(case)


def _gets(case: Case, node: Node, port: str) -> bool:
    carried = port in OPS[node.op].carries
    return port in node.sources or any(
        f"{node.name}/input/{port}" in step.tensors or (carried and step.carry)
        for step in case.steps
    )
