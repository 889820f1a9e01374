"""A baseline's `[failures]` table: how each listed failure fails, so that it cannot grow unseen."""

import json
import math
from collections.abc import Mapping

from backproof.results.case import Extent

GROWTH = 4
"""How far an error may pass its recorded size. Rounding differs between machines."""
COMMENT = "# Written by --update-baseline: each tensor's error, in multiples of its tolerance."


def worsening(known: Extent, now: Extent, step: int) -> str | None:
    """Say how a failure, which now starts in `step`, is worse than the known one, if it is."""
    if now.steps_off > known.steps_off:
        return f"the number of steps is off by {now.steps_off}, not {known.steps_off}"
    for name in now.errors:
        size, before = _size(now, name), _size(known, name)
        if name not in known.errors and size > 1:
            return f"{name} is wrong too"
        if name in known.errors and size > GROWTH * before:
            state = "not finite, missing or misshapen" if math.isinf(size) else f"at {size:.2g}"
            return f"{name} was at {before:g} times its tolerance, and is now {state}"
    if now.errors and step < known.step:
        return f"it starts in step {step}, not {known.step}"
    return None


def revised(known: Extent | None, now: Extent) -> Extent:
    """What to record. The old figures stay while they fit, so that updates make small diffs."""
    rough = Extent(now.step, {name: _rough(_size(now, name)) for name in now.errors}, now.steps_off)
    if known and not worsening(known, now, now.step) and not worsening(rough, known, known.step):
        return known
    return rough


def _size(extent: Extent, tensor: str) -> float:
    size = extent.errors.get(tensor, 0.0)
    return math.inf if size is None else size


def _rough(size: float) -> float:
    return max(1.0, float(f"{size:.0e}"))


def table_text(extents: Mapping[tuple[str, str], Extent]) -> str:
    lines = []
    for (case, dtype), extent in sorted(extents.items()):
        errors = ", ".join(
            f"{json.dumps(name)} = {_size(extent, name):g}" for name in extent.errors
        )
        steps_off = f", steps_off = {extent.steps_off}" if extent.steps_off else ""
        fields = f"step = {extent.step}{steps_off}, errors = {{{errors}}}"
        lines.append(f'"{case} {dtype}" = {{{fields}}}\n')
    return f"\n[failures]\n{COMMENT}\n{''.join(lines)}" if lines else ""
