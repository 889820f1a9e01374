"""Draw the options of an op or optimizer from their declared types."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import msgspec.inspect as types
import numpy as np

from backproof.explore.choices import REQUIRED, Choice, Picker
from backproof.explore.dice import Dice
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.declaration import Options, declared, defaults

SUBJECTS: dict[str, type[Options]] = {**OPS, **OPTIMIZERS}
SHARES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.9, 0.95, 0.99, 0.999)
AMOUNTS = (0.01, 0.1, 0.25, 0.5, 0.5, 1.0, 2.0, 4.0)
POSITIONS = (-4, -3, -2, -2, -1, -1, 0, 0, 1, 1, 2, 2, 3)
FAR = 2**17
"""Of a counter or a position: past all that 16 bits can hold."""
ATTEMPTS = 200


def draw_options(
    picker: Picker, kind: str, prefix: str = "", *, fixed: Mapping[str, int] = {}
) -> Any:
    """Invalid sets are drawn again, so each valid combination is about as likely as any other."""
    dice = picker.dice
    chance = dice.among((0.25, 0.5, 0.5, 0.7)) if dice else 0
    # Lists have one entry for each axis, so they share a length.
    choices = _choices(kind, dice.among((1, 1, 1, 2, 2, 2, 2, 3, 3, 4)) if dice else 1)

    def once() -> Options:
        picked = {
            name: fixed.get(name) or picker.pick(prefix + name, choice, chance)
            for name, choice in choices.items()
        }
        options = {
            name: float(np.float32(value)) if isinstance(value, float) else value
            for name, value in picked.items()
        }
        return declared(SUBJECTS, kind, options)

    return picker.attempt(ATTEMPTS if len(choices) > 1 else ATTEMPTS // 4, once)


@cache
def _choices(kind: str, length: int) -> dict[str, Choice]:
    usual, choices = defaults(SUBJECTS[kind]), {}
    for field in types.type_info(SUBJECTS[kind]).fields:  # type: ignore[attr-defined]
        default = usual[field.name]
        draw = partial(_value, kind=field.type, default=default, length=length)
        is_size = default is REQUIRED and isinstance(_bare(field.type), types.IntType)
        choices[field.name] = Choice(default, draw, is_size)
    return choices


def _bare(kind: Any) -> Any:
    return _bare(kind.type) if isinstance(kind, types.Metadata) else kind


def _value(dice: Dice, kind: Any, default: Any, length: int, typical: Sequence[float] = ()) -> Any:
    """A value that is mostly not the default."""
    match kind:
        case types.Metadata():
            typical = (kind.extra or {}).get("typical", typical)
            return _value(dice, kind.type, default, length, typical)
        case types.UnionType():
            kinds = [one for one in kind.types if not isinstance(one, types.NoneType)]
            return _value(dice, dice.among(kinds), default, length, typical)
        case types.VarTupleType():
            return tuple(_value(dice, kind.item_type, None, length, typical) for _ in range(length))
        case types.TupleType():
            return tuple(_value(dice, item, None, length, typical) for item in kind.item_types)
        case types.LiteralType():
            return dice.among([value for value in kind.values if value != default])
        case types.BoolType():
            return not default
        case types.FloatType():
            bounded = kind.lt is not None or kind.le is not None
            edges = [float(edge) for edge in (kind.ge, kind.le) if edge is not None]
            return dice.among(typical or (*(SHARES if bounded else AMOUNTS), *edges))
    return dice.among(typical) if typical else _integer(dice, kind, default)


def _integer(dice: Dice, kind: types.IntType, default: Any) -> int:
    if kind.gt is None and kind.ge is None:
        return dice.among(POSITIONS) if dice.chance(0.8) else dice.among((-1, 1)) * dice.size()
    if default == 0:
        return dice.up_to(min(kind.le or FAR, FAR))
    if default in (None, REQUIRED):
        return (dice.size() - (kind.ge == 0)) * (kind.multiple_of or 1)
    return dice.count() if default == 1 or dice.chance(0.7) else 1
