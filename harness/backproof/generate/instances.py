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
                return authoring.case(id, nodes=[authoring.node(kind, **asdict(op))], steps=steps)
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


def _tensors(node: str, op: Op, choose: Choose) -> dict[str, Data]:
    sizes = {"...": tuple(choose(SIZES) for _ in range(choose((1, 2, 3))))} | op.draw_sizes(choose)
    given = {
        port: tuple(n for axis in op.axes(port) for n in sizes.setdefault(axis, (choose(SIZES),)))
        for port in op.inputs
    }
    shapes = op.shapes(given)
    tensors: dict[str, Data] = {f"{node}/upstream/{name}": Draw() for name in shapes.outputs}
    for port, shape in shapes.inputs.items():
        if op.inputs[port].kind != "mask" and (not op.inputs[port].optional or choose((0, 1))):
            limits = op.index_ranges(shapes).get(port)
            index = limits and Draw(shape, low=limits[0], high=limits[1] + 1, kind="integer")
            tensors[f"{node}/input/{port}"] = index or shape
    return tensors
