"""Locate and describe the worst element of a wrong tensor."""

import math

import numpy as np

from backproof.judge.targets import Target
from backproof.results.case import Divergence
from backproof.tensors.arrays import Array

HEAT_SIZE = (24, 48)


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def locate(target: Target, actual: Array, growth: dict[int, float]) -> Divergence:
    ratios = target.ratios(actual)
    index = tuple(int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape))
    expected = float(target.expected[index])
    return Divergence(
        step=target.step,
        tensor=target.name,
        index=index,
        actual=finite(float(actual[index])),
        expected=expected,
        tolerance=float(target.tolerances()[index]),
        wrong=int((ratios > 1).sum()),
        shape=ratios.shape,
        heat=_heat(ratios),
        growth=[(step, finite(ratio)) for step, ratio in growth.items()],
    )


def _heat(ratios: Array) -> list[list[float | None]]:
    grid = ratios.reshape(-1, ratios.shape[-1] if ratios.ndim else 1)
    for axis, limit in enumerate(HEAT_SIZE):
        size = grid.shape[axis]
        grid = np.maximum.reduceat(grid, np.arange(0, size, -(-size // limit)), axis=axis)
    # Four digits keep reports small, but must not round a failure down to 1.
    return [
        [finite(max(float(f"{ratio:.4g}"), 1.001 * (ratio > 1))) for ratio in row]
        for row in grid.tolist()
    ]


def describe(found: Divergence, actual: float) -> str:
    # Enough digits to show a difference as small as the tolerance.
    margin = abs(found.expected) / found.tolerance if found.tolerance else math.inf
    digits = int(min(17, max(6, math.log10(margin + 1) + 3)))
    return (
        f"step {found.step}: {found.tensor}{list(found.index) or ''} is {actual:.{digits}g}, "
        f"expected {found.expected:.{digits}g}, tolerance {found.tolerance:.3g} "
        f"({found.wrong} of {math.prod(found.shape)} elements are off)"
    )
