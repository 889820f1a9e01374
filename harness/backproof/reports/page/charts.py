"""A wrong tensor as heat.js, profiles.js and growth.js read it."""

import base64
import math
import zlib
from itertools import zip_longest
from typing import Any

import msgspec

from backproof.results.case import Axis, Divergence
from backproof.system.text import visible


def packed_charts(found: Divergence) -> str:
    """Compressed JSON, since the numbers of all heat maps would outweigh the rest of the page."""
    named = zip_longest(found.growth, found.worst_tensors[: len(found.growth)], fillvalue="")
    charts = {
        "tensor": visible(found.tensor),
        "shape": found.shape,
        "step": found.step,
        "index": found.index,
        "actual": found.actual,
        "expected": found.expected,
        "inexact": is_inexact(found),
        "axes": _axes(found),
        "heat": [ratio for row in found.heat for ratio in row],
        "growth": [[*point, visible(tensor)] for point, tensor in named],
        "tensorGrowth": found.tensor_growth,
    }
    return base64.b64encode(zlib.compress(msgspec.json.encode(charts))).decode()


def is_inexact(found: Divergence) -> bool:
    """Whether the error is infinite only because the tensor has no tolerance."""
    return found.actual is not None and not found.tolerance


def _axes(found: Divergence) -> list[dict[str, Any]]:
    """Empty for a scalar, or where a stored report's numbers do not fit together."""
    axes, shape, index = found.axes, found.shape, found.index
    if not (shape and len(index) == len(shape) and found.heat and all(found.heat)):
        return []
    if not axes:
        axes, shape, index = _merged(found)
    fitting = len(axes) == len(shape) and all(
        0 <= at < size and 0 < axis.blocks <= size and len(axis.profile) <= size
        for axis, size, at in zip(axes, shape, index, strict=True)
    )
    if not fitting or math.prod(axis.blocks for axis in axes) != sum(map(len, found.heat)):
        return []
    return [
        {
            "name": visible(axis.name),
            "size": size,
            "blocks": axis.blocks,
            "profile": axis.profile,
            "gates": visible(axis.gates),
            "worst": at,
        }
        for axis, size, at in zip(axes, shape, index, strict=True)
    ]


def _merged(found: Divergence) -> tuple[tuple[Axis, ...], tuple[int, ...], tuple[int, ...]]:
    """The axes, shape and index of a map that was stored with its leading axes merged."""
    *leading, last = found.shape
    row = sum(at * math.prod(leading[axis + 1 :]) for axis, at in enumerate(found.index[:-1]))
    down = f"axes 0 to {len(leading) - 1}, merged" if leading[1:] else "axis 0"
    axes = Axis(down, len(found.heat), []), Axis(f"axis {len(leading)}", len(found.heat[0]), [])
    return axes, (math.prod(leading), last), (row, found.index[-1])
