"""Draw a small valid case of any op or optimizer, from its declaration alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec.inspect as types
from msgspec.structs import asdict

from backproof.generate import authoring
from backproof.generate.drawing import Draw
from backproof.generate.filling import Data
from backproof.model.case import Case
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.declaration import Op, declared
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape

Choose: TypeAlias = Callable[[Sequence[Any]], Any]
SIZES = range(1, 6)
ATTEMPTS = 1000


def draw_case(id: str, kind: str, choose: Choose) -> Case:
    """Options and sizes that the declaration refuses are drawn again."""
    table = OPS | OPTIMIZERS
    fields = types.type_info(table[kind]).fields  # type: ignore[attr-defined]
    for _ in range(ATTEMPTS):
        length = choose((1, 2, 3))  # Lists have one entry for each axis, so they share a length.
        drawn = (field for field in fields if field.required or choose((True, False)))
        options = {field.name: _value(field.type, length, choose) for field in drawn}
        with suppress(InvalidCase, ValueError):
            if isinstance(op := declared(table, kind, options), Op):
                steps = [authoring.step(_tensors(kind, op, choose))]
                nodes = [authoring.node(kind, **asdict(op))]
                initial = {f"{kind}/weight/{k}": positive(op, k) for k in _ranged_weights(op)}
                return authoring.case(id, nodes=nodes, steps=steps, initial=initial)
            return authoring.case(
                id,
                optimizer=authoring.optimizer(kind, **options),
                initial={"params/weight/matrix": (choose(SIZES), choose(SIZES))},
                steps=[authoring.step(learning_rate=0.125)] * 3,
            )
    raise InvalidCase(f"{ATTEMPTS} draws gave no valid {kind}; its `draw_sizes` should help")


def _value(kind: Any, length: int, choose: Choose) -> Any:
    match kind:
        case types.Metadata():
            return _value(kind.type, length, choose)
        case types.UnionType():
            return _value(choose(kind.types), length, choose)
        case types.VarTupleType():
            return tuple(_value(kind.item_type, length, choose) for _ in range(length))
        case types.TupleType():
            return tuple(_value(item, length, choose) for item in kind.item_types)
        case types.IntType() | types.FloatType():
            return choose(range(5) if isinstance(kind, types.IntType) else (0.01, 0.25, 0.9))
        case types.LiteralType():
            return choose(kind.values)
    return choose((True, False)) if isinstance(kind, types.BoolType) else None


def positive(op: Op, name: str, shape: Shape | None = None) -> Any:
    """A draw for a tensor that must be positive, or None for any other."""
    limits = op.real_ranges().get(name)
    return limits and Draw(shape, low=limits[0], high=limits[1], kind="positive")


def _ranged_weights(op: Op) -> list[str]:
    return [name for name in op.real_ranges() if name in op.weights]


def _tensors(node: str, op: Op, choose: Choose) -> dict[str, Data]:
    sizes = {"...": tuple(choose(SIZES) for _ in range(choose((1, 2, 3))))} | op.draw_sizes(choose)
    given = {
        port: tuple(n for axis in op.axes(port) for n in sizes.setdefault(axis, (choose(SIZES),)))
        for port in op.inputs
    }
    shapes = op.shapes(given)
    seeded = (name for name in shapes.outputs if op.outputs[name].differentiable)
    tensors: dict[str, Data] = {f"{node}/upstream/{name}": Draw() for name in seeded}
    for port, shape in shapes.inputs.items():
        kind, optional = op.inputs[port].kind, op.inputs[port].optional
        if kind != "mask" and (kind == "state" or not optional or choose((0, 1))):
            limits = op.index_ranges(shapes).get(port)
            index = limits and Draw(shape, low=limits[0], high=limits[1] + 1, kind="integer")
            tensors[f"{node}/input/{port}"] = index or positive(op, port, shape) or shape
    return tensors
