"""Fill a drawn case with plain or hard data, and lay it out in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from backproof.explore.choices import Picker
from backproof.explore.dice import Dice
from backproof.explore.outline import Given, Outline
from backproof.generate.drawing import keep_bits, seed_of, uniform
from backproof.model.case import Case, assemble, passed_on
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import role_of, weight_of
from backproof.tensors.strides import Layout

Change: TypeAlias = Callable[[Array, float], Array]
SCALED: dict[str, Change] = {
    "large": lambda x, factor: x * factor,
    "small": lambda x, factor: x / factor**2,
}
"""These keep a value's sign. Each takes the values and a power of two."""
SHIFTED: dict[str, Change] = {
    "high": lambda x, factor: x + factor,
    "low": lambda x, factor: x - factor,
}
HARD: dict[str, Change] = {
    **SCALED,
    **SHIFTED,
    "ties": lambda x, factor: np.rint(x * 2) / 2,
    "zeros": lambda x, factor: np.zeros_like(x),
    "equal": lambda x, factor: np.broadcast_to(x[..., :1] if x.ndim else x, x.shape),
    "masked": lambda x, factor: np.full_like(x, -np.inf),
}
KINDS = (*HARD, "large", "large", "low", "zeros", "ties", "opposed")
"""With `opposed`, the first tensor is high and the others low, so their products are very low."""
PARTS = ("rows", "rows", "elements", "elements", "columns", "steps")
LAYOUTS: tuple[Layout, ...] = ("transposed", "transposed", "offset", "swapped", "broadcast")


@dataclass(frozen=True)
class Hardness:
    kind: str
    tensors: tuple[str, ...]
    part: str | None
    factor: float


@dataclass(frozen=True)
class Filling:
    hardness: Hardness | None
    strides: dict[str, Layout]


def draw_filling(picker: Picker, outline: Outline) -> Filling:
    return Filling(_hardness(picker, outline), _strides(picker, outline))


def _hardness(picker: Picker, outline: Outline) -> Hardness | None:
    given = {k: v for k, v in outline.given.items() if role_of(k) not in ("master", "slot")}
    maskable = [name for name, one in given.items() if one.maskable]
    kind = picker.among("data", [k for k in KINDS if maskable or k != "masked"], 0.55)
    if not kind:
        return None
    able = maskable if kind == "masked" else [k for k, v in given.items() if _takes(v, kind)]
    usual = [name for name in able if role_of(name) in ("input", "grad")]
    # An input is as likely as all the weights and upstream gradients together.
    only = picker.among("data_of", [*able, *usual * (len(able) // max(len(usual), 1))], 0.55)
    part = picker.among("data_in", PARTS, 0.9 if kind in ("zeros", "masked") else 0.5)
    magnified = kind in (*SCALED, *SHIFTED, "opposed")
    exponent = picker.number("magnitude", _magnitude, 1, 1) if magnified else 0
    return Hardness(kind, (only,) if only else tuple(usual or able), part, 2.0 ** min(exponent, 30))


def _magnitude(dice: Dice) -> int:
    return dice.among((2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 9, 10, 12, 14, 15))


def _takes(given: Given, kind: str) -> bool:
    if given.kind == "ranged":
        return kind in (*SCALED, "equal")
    if given.kind in ("bounded", "index", "mask"):
        return kind in ("ties", "zeros", "equal")
    return given.kind == "signed"


def _strides(picker: Picker, outline: Outline) -> dict[str, Layout]:
    layouts = [one for one in LAYOUTS if outline.spec.nodes or one != "broadcast"]
    if not (layout := picker.among("layout", layouts, 0.3)):
        return {}
    least = 1 if layout in ("offset", "broadcast") else 2
    given = {k: v for k, v in outline.given.items() if role_of(k) not in ("master", "slot", "rows")}
    able = [name for name, one in given.items() if len(one.shape) >= least]
    if layout == "broadcast":  # Weights and their gradients are written to.
        able = [k for k in able if role_of(k) in ("input", "upstream") and given[k].shape[0] > 1]
        usual = [name for name in able if role_of(name) == "upstream"]
    else:
        usual = able = [*able, *sorted(passed_on(outline.spec))]
    only = picker.among("layout_of", able, 0.4)
    return dict.fromkeys([only] if only else usual, layout)


def fill(outline: Outline, filling: Filling, id: str, seed: int, bits: int) -> Case:
    """The data has so many significant `bits`."""

    def tensors(given: dict[str, Given], step: int | None) -> Tensors:
        arrays: Tensors = {}
        for name, one in given.items():
            if role_of(name) == "master":
                arrays[name] = arrays[weight_of(name)]
                continue
            numbers = uniform(seed_of(seed, step, name), (3, *one.shape))
            values = _plain(one, numbers[0], numbers[1])
            if (hardness := filling.hardness) and name in hardness.tensors:
                values = _hardened(values, one, hardness, name, step, numbers[2])
            if filling.strides.get(name) == "broadcast":
                values = np.broadcast_to(values[:1], one.shape)
            arrays[name] = (
                np.array(values, np.int64) if one.kind == "index" else keep_bits(values, bits)
            )
        return arrays

    spec = replace(outline.spec, id=id, strides=filling.strides)
    steps = [tensors(given, number) for number, given in enumerate(outline.steps)]
    return assemble(spec, tensors(outline.initial, None), steps)


def _plain(given: Given, first: Array, second: Array) -> Array:
    low, high = given.low, given.high
    if given.kind == "index":
        # Of a vast range, small numbers would never be drawn.
        width = high - low + 1
        width = width // 8 ** int(second.flat[0] * 4) if width > 4096 else width
        values = low + np.floor(first * width)
        return values if given.ignored is None else np.where(second < 0.25, given.ignored, values)
    if given.kind == "mask":
        return np.asarray(first > 1 / 3, float)
    if given.kind == "one_hot":
        return np.asarray(first == first.max(-1 if first.ndim else None, keepdims=True), float)
    if given.kind in ("ranged", "bounded"):
        return np.asarray(low + first * (high - low))
    values = np.asarray((2 * first - 1) * high)
    if given.kind == "overflowed":
        values.flat[second.argmax()] = (np.inf, -np.inf, np.nan)[int(first.flat[0] * 3)]
    return values


def _hardened(
    values: Array, given: Given, hardness: Hardness, name: str, step: int | None, chances: Array
) -> Array:
    kind = hardness.kind
    if kind == "opposed":
        kind = "high" if name == hardness.tensors[0] else "low"
    if given.kind == "overflowed":
        return values
    if given.kind == "signed" or kind not in ("ties", "zeros"):
        changed = HARD[kind](values, hardness.factor)
    else:  # What has a range goes to the ends of it.
        changed = np.where((kind == "ties") & (chances * 16 % 1 < 0.5), given.high, given.low)
    if hardness.part == "steps":
        return changed if step is None or step % 2 else values
    if hardness.part and values.ndim:
        by = {"rows": chances[..., :1], "columns": chances[(0,) * (values.ndim - 1)]}
        chosen = by.get(hardness.part, chances)
        return np.where(chosen <= max(chosen.min(), 0.3), changed, values)
    return changed
