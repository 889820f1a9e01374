"""A spec's options: as typed values, with their defaults filled in, or with them left out."""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from backproof.model.limits import check_spec
from backproof.model.spec import Node, Optimizer, Spec, StepSpec
from backproof.ops import NODE_OPS, RULES
from backproof.ops.declaration import declared, defaults

S = TypeVar("S", bound=Spec)


def op_of(node: Node) -> Any:
    """The node's options as an instance of its declaration, which the caller knows."""
    return declared(NODE_OPS, node.op, node.options)


def rule_of(optimizer: Optimizer) -> Any:
    return declared(RULES, optimizer.kind, optimizer.options)


def maskable_inputs(spec: Spec) -> set[str]:
    """The tensors that may hold minus infinity."""
    return {
        f"{node.name}/input/{name}"
        for node in spec.nodes
        for name, port in op_of(node).inputs.items()
        if port.maskable
    }


def with_defaults(spec: S) -> S:
    check_spec(spec)
    nodes = tuple(replace(node, options=asdict(op_of(node))) for node in spec.nodes)
    rule = spec.optimizer and replace(spec.optimizer, options=asdict(rule_of(spec.optimizer)))
    return replace(spec, nodes=nodes, optimizer=rule)


def without_defaults(spec: Spec) -> dict[str, Any]:
    """What a spec asks for, as plain data that a new option or a new description leaves alone."""
    plain = set_fields(replace(spec, about=""), Spec)
    plain["steps"] = [set_fields(step, StepSpec) for step in spec.steps]
    plain["nodes"] = [set_fields(n) | {"options": set_fields(op_of(n))} for n in spec.nodes]
    if rule := spec.optimizer:
        plain["optimizer"] = [rule.kind, set_fields(rule_of(rule))]
    return plain


def set_fields(value: Struct, kind: type[Struct] | None = None) -> dict[str, Any]:
    """The fields that are not at their defaults. `kind` limits them to those of a base class."""
    usual = defaults(kind or type(value))
    return {name: getattr(value, name) for name in usual if getattr(value, name) != usual[name]}
