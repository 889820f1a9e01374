"""Fill in the options that a spec leaves at their defaults, so backends can read every one."""

from typing import Any, TypeVar

from msgspec import NODEFAULT, Struct
from msgspec.structs import asdict, fields, replace

from backproof.model.limits import check_spec
from backproof.model.spec import Spec
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.declaration import declared

S = TypeVar("S", bound=Spec)


def with_defaults(spec: S) -> S:
    check_spec(spec)
    nodes = tuple(
        replace(node, options=asdict(declared(OPS, node.op, node.options))) for node in spec.nodes
    )
    optimizer = spec.optimizer
    if optimizer is not None:
        rule = declared(OPTIMIZERS, optimizer.kind, optimizer.options)
        optimizer = replace(optimizer, options=asdict(rule))
    return replace(spec, nodes=nodes, optimizer=optimizer)


def without_defaults(spec: Spec) -> dict[str, Any]:
    """What a spec asks for, as plain data that a new option or a new description leaves alone."""

    def set_in(value: Struct) -> dict[str, Any]:
        found = {}
        for field in fields(value):
            default = (
                field.default if field.default_factory is NODEFAULT else field.default_factory()
            )
            if getattr(value, field.name) != default:
                found[field.name] = getattr(value, field.name)
        return found

    plain = set_in(replace(spec, about=""))
    plain["steps"] = [set_in(step) for step in spec.steps]
    plain["nodes"] = [
        set_in(node) | {"options": set_in(declared(OPS, node.op, node.options))}
        for node in spec.nodes
    ]
    if rule := spec.optimizer:
        plain["optimizer"] = [rule.kind, set_in(declared(OPTIMIZERS, rule.kind, rule.options))]
    return plain
