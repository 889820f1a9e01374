"""Fill in the options that a spec leaves at their defaults, so backends can read every one."""

from typing import TypeVar

from msgspec.structs import asdict, replace

from backproof.model.spec import Spec
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.declaration import declared

S = TypeVar("S", bound=Spec)


def with_defaults(spec: S) -> S:
    nodes = tuple(
        replace(node, options=asdict(declared(OPS, node.op, node.options))) for node in spec.nodes
    )
    optimizer = spec.optimizer
    if optimizer is not None:
        rule = declared(OPTIMIZERS, optimizer.kind, optimizer.options)
        optimizer = replace(optimizer, options=asdict(rule))
    return replace(spec, nodes=nodes, optimizer=optimizer)
