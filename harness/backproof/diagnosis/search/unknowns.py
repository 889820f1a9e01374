"""Changes with a free number: solve for it, and then find out what that number is."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, permutations
from typing import Any

import numpy as np

from backproof.diagnosis.search.change import Change
from backproof.tensors.arrays import Array

ITERATIONS = 14
PROMISING = 0.9
"""Each step of the solver must leave at most this share of the residual, or be halved."""
SAME = 0.02
MOST_FORMULAS = 30
OF_ONE: dict[str, Callable[[float], float]] = {
    "{0}": lambda a: a,
    "1 / {0}": lambda a: 1 / a,
    "-{0}": lambda a: -a,
    "np.sqrt({0})": lambda a: math.sqrt(a),
    "1 / np.sqrt({0})": lambda a: 1 / math.sqrt(a),
    "1 - {0}": lambda a: 1 - a,
    "1 / (1 - {0})": lambda a: 1 / (1 - a),
    "{0} / max({0} - 1, 1)": lambda a: a / max(a - 1, 1),
    "({0} - 1) / {0}": lambda a: (a - 1) / a,
    "{0} / ({0} + 1)": lambda a: a / (a + 1),
    "({0} + 1) / {0}": lambda a: (a + 1) / a,
    "{0} ** 2": lambda a: a * a,
    "1 + {0}": lambda a: 1 + a,
    "1 / (1 + {0})": lambda a: 1 / (1 + a),
}
OF_TWO: dict[str, Callable[[float, float], float]] = {
    "{0} / {1}": lambda a, b: a / b,
    "{0} * {1}": lambda a, b: a * b,
    "1 / ({0} * {1})": lambda a, b: 1 / (a * b),
    "np.sqrt({0} / {1})": lambda a, b: math.sqrt(a / b),
}


@dataclass(frozen=True)
class Unknown:
    make: Callable[[str], Change]
    """Takes the number as a formula."""
    start: float
    scope: Mapping[str, Any]
    """What the formula may read."""
    neutral: bool = True
    """Whether `start` changes nothing."""


def solve(
    unknown: Unknown, residual: Callable[[Change], Array | None], at_start: Array
) -> float | None:
    """The secant method on the least squares. None if no number gives the backend's values."""
    best = unknown.start
    left = at_start if unknown.neutral else residual(unknown.make(repr(best)))
    if left is None or not np.isfinite(left).all():
        return None
    tried = best * 0.7 if best else 1e-3
    misses = 0
    for _ in range(ITERATIONS):
        found = residual(unknown.make(repr(float(tried))))
        if found is None or not np.isfinite(found).all():
            tried, misses = tried / 2 + best / 2 if tried * best > 0 else best / 30, misses + 1
        else:
            slope = (found - left) / (tried - best)
            if not (steepness := slope @ slope):
                break
            misses += np.linalg.norm(found) > PROMISING * np.linalg.norm(left)
            if found @ found < left @ left:
                best, left = tried, found
            step = -(left @ slope) / steepness
            stuck = np.linalg.norm(left + step * slope) > PROMISING * np.linalg.norm(left)
            if stuck or abs(step) < 1e-7 * abs(best):
                break
            tried = best + step
        if misses > 4:
            break
    return best if best != unknown.start and (abs(left) <= 1).all() else None


def constants(value: float) -> tuple[list[str], list[str]]:
    """The number as a programmer might write it, and with more digits."""
    digits = [_plain(f"{value:.{count}g}") for count in range(1, 8)]
    known = _matching(value, OF_ONE, {"2": 2, "np.pi": math.pi}, 1)
    close = [one for one in dict.fromkeys(digits) if _same(float(one), value)]
    short = [one for one in close if one in digits[:2]]
    return [*short, *known], close[len(short) :]


def formulas(value: float, scope: Mapping[str, Any], variables: int) -> list[str]:
    """What has this value in this case. Only other cases can tell these apart."""
    forms = OF_ONE if variables == 1 else OF_TWO
    found = _matching(value, forms, dict(_numbers(scope)), variables)
    return list(islice(found, MOST_FORMULAS))


def _plain(digits: str) -> str:
    return repr(float(digits)).removesuffix(".0")


def _same(a: float, b: float) -> bool:
    return abs(a - b) <= SAME * abs(b)


def _matching(
    value: float, forms: Mapping[str, Callable[..., float]], numbers: dict[str, float], count: int
) -> Iterator[str]:
    for form, compute in forms.items():
        for names in permutations(numbers, count):
            try:
                if _same(compute(*(numbers[name] for name in names)), value):
                    yield form.format(*names)
            except (ArithmeticError, ValueError):
                continue


def _numbers(scope: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """The scalars, and then the sizes of one array of each shape. 0 and 1 would fit anywhere."""
    shapes: dict[tuple[int, ...], str] = {}
    for name, value in scope.items():
        if isinstance(value, np.ndarray) and value.ndim:
            shapes.setdefault(value.shape, name)
        elif (
            type(value) is not bool
            and isinstance(value, int | float | np.number)
            and value not in (0, 1)
        ):
            yield name, float(value)
        elif (
            name.startswith("hook.") and isinstance(value, tuple) and set(map(type, value)) == {int}
        ):
            sizes = {f"np.prod({name})": math.prod(value), f"{name}[0]": value[0]}
            yield from ((formula, size) for formula, size in sizes.items() if size > 1)
    for shape, name in shapes.items():
        sizes = {f"{name}.shape[{axis}]": size for axis, size in enumerate(shape[:-1])}
        sizes = {f"{name}.size": math.prod(shape), f"{name}.shape[-1]": shape[-1], **sizes}
        yield from ((formula, size) for formula, size in sizes.items() if size > 1)
