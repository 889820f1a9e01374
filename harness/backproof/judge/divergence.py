"""Locate and describe the worst element of a wrong tensor."""

import math
from typing import TypeAlias

import numpy as np

from backproof.judge.heat import heat_map, profiles
from backproof.judge.targets import Target
from backproof.model.axes import named_axes
from backproof.model.case import Case
from backproof.results.case import Axis, Divergence
from backproof.tensors.arrays import Array

Growth: TypeAlias = dict[int, dict[str, float]]
"""For each checked step and tensor, the largest error over tolerance."""


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def locate(case: Case, target: Target, actual: Array, growth: Growth) -> Divergence:
    ratios = target.ratios(actual)
    index = tuple(int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape))
    expected = float(target.expected[index])
    heat = heat_map(ratios)
    axes = zip(
        named_axes(case, target.name, ratios.shape), heat.shape, profiles(ratios), strict=True
    )
    return Divergence(
        step=target.step,
        tensor=target.name,
        index=index,
        actual=finite(float(actual[index])),
        expected=expected,
        tolerance=float(target.tolerances()[index]),
        wrong=int((ratios > 1).sum()),
        shape=ratios.shape,
        heat=[_rounded(row) for row in heat.reshape(-1, heat.shape[-1] if heat.ndim else 1)],
        growth=[(step, finite(max(errors.values()))) for step, errors in growth.items()],
        axes=tuple(Axis(name, n, _rounded(profile), gates) for (name, gates), n, profile in axes),
        worst_tensors=tuple(max(errors, key=errors.__getitem__) for errors in growth.values()),
        tensor_growth=[
            (step, finite(errors[target.name]))
            for step, errors in growth.items()
            if target.name in errors
        ],
    )


def _rounded(ratios: Array) -> list[float | None]:
    """Four digits keep reports small, but must not round a failure down to 1."""
    return [finite(max(float(f"{ratio:.4g}"), 1.001 * (ratio > 1))) for ratio in ratios.tolist()]


def describe(found: Divergence, actual: float) -> str:
    # Enough digits to show a difference as small as the tolerance.
    margin = abs(found.expected) / found.tolerance if found.tolerance else math.inf
    digits = int(min(17, max(6, math.log10(margin + 1) + 3)))
    return (
        f"step {found.step}: {found.tensor}{list(found.index) or ''} is {actual:.{digits}g}, "
        f"expected {found.expected:.{digits}g}, tolerance {found.tolerance:.3g} "
        f"({found.wrong} of {math.prod(found.shape)} elements are off)"
    )
