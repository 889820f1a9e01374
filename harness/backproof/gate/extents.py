"""A baseline's `[failures]` table: how each listed failure fails, so that it cannot grow unseen."""

import json
import math
from collections.abc import Mapping

from backproof.results.case import Extent

GROWTH = 4
"""How far an error may pass its recorded size. Rounding differs between machines."""
COMMENT = "# Written by --update-baseline: [error over tolerance, elements that are off]."


def worsening(known: Extent, now: Extent, step: int) -> str | None:
    """Say how a failure, which now starts in `step`, is worse than the known one, if it is."""
    if not min(known.steps_off, 0) <= now.steps_off <= max(known.steps_off, 0):
        return f"the number of steps is off by {now.steps_off}, not {known.steps_off}"
    before = _errors(known)
    for name, (size, count) in _errors(now).items():
        if name not in before:
            if size > 1:
                return f"{name} is wrong too"
        elif size > GROWTH * before[name][0]:
            state = "not finite, missing or misshapen" if math.isinf(size) else f"at {size:.2g}"
            return f"{name} was at {before[name][0]:g} times its tolerance, and is now {state}"
        elif size > GROWTH and count > 2 * before[name][1] + 2:
            return f"{name} was off in {before[name][1]} elements, and is now in {count}"
    if now.errors and step < known.step:
        return f"it starts in step {step}, not {known.step}"
    return None


def revised(known: Extent | None, now: Extent) -> Extent:
    """What to record. The old figures stay while they fit, so that updates make small diffs."""
    errors = {k: (max(1.0, float(f"{size:.0e}")), n) for k, (size, n) in _errors(now).items()}
    rough = Extent(now.step, dict(errors), now.steps_off)
    if known and not worsening(known, now, now.step) and not worsening(rough, known, known.step):
        return known
    return rough


def _errors(extent: Extent) -> dict[str, tuple[float, int]]:
    return {k: (math.inf if size is None else size, n) for k, (size, n) in extent.errors.items()}


def table_text(extents: Mapping[tuple[str, str], Extent]) -> str:
    lines = []
    for (case, dtype), extent in sorted(extents.items()):
        errors = (f"{json.dumps(k)} = [{size:g}, {n}]" for k, (size, n) in _errors(extent).items())
        steps_off = f", steps_off = {extent.steps_off}" if extent.steps_off else ""
        fields = f"step = {extent.step}{steps_off}, errors = {{{', '.join(errors)}}}"
        lines.append(f'"{case} {dtype}" = {{{fields}}}\n')
    return f"\n[failures]\n{COMMENT}\n{''.join(lines)}" if lines else ""
