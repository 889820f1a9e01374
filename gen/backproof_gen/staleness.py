"""Whether a stored golden still is what the recorder gives.

Last bits differ between processors and scales are estimates, so equal does not mean identical.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from backproof.generate.calibration import unsuitability
from backproof.judge.targets import targets
from backproof.model.case import spec_of
from backproof.model.golden import Golden
from backproof.store.large import Sampled
from backproof.store.suite import LargeSuite
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import HALF, SMALLEST_NORMAL

Change: TypeAlias = tuple[str, str] | None
SCALE_FACTOR = 3.0
ELEMENT_SHARE = 0.25
"""So many elements' scales may differ by that factor, as a kink's side can change many."""
BORDERLINE = 1.6
"""Within this factor of its limit, a 16-bit dtype may be offered or not."""


def difference(stored: Golden, fresh: Golden) -> Change:
    """Return `stale` or `differs` with the reason, or None if the stored golden can stay."""
    if spec_of(stored.case) != spec_of(fresh.case):
        return "stale", "its spec is not the script's"
    given = [(stored.case.initial, fresh.case.initial)]
    given += [
        (a.tensors, b.tensors) for a, b in zip(stored.case.steps, fresh.case.steps, strict=True)
    ]
    if not all(_equal(*pair) for pair in given):
        return "stale", "its inputs are not the script's"
    if any(stored.expected[n].keys() != tensors.keys() for n, tensors in fresh.expected.items()):
        return "stale", "it does not hold the tensors that the case declares"

    for target in targets(replace(fresh, element_scales={}), "float64"):
        where = f"step {target.step}: {target.name}"
        if (ratio := target.worst(stored.expected[target.step][target.name])) > 1:
            return "differs", f"{where} is off by {ratio:.3g} times the float64 tolerance"
        scales = [g.scales[target.step][target.name] for g in (stored, fresh)]
        if max(scales) > SCALE_FACTOR * min(scales) + SMALLEST_NORMAL["float32"]:
            return "differs", f"{where} has the scale {scales[0]:.3g}, but measures {scales[1]:.3g}"

    for dtype in stored.element_scales.keys() & fresh.element_scales.keys():
        old, new = (_codes(golden, dtype, fresh) for golden in (stored, fresh))
        if np.mean(abs(old - new) > 4 * np.log2(SCALE_FACTOR)) > ELEMENT_SHARE:
            return "differs", f"its elements' scales in {dtype} are not those that it measures"

    for dtype in sorted(set(stored.dtypes) ^ set(fresh.dtypes)):
        if dtype not in HALF or not 1 / BORDERLINE < unsuitability(fresh, dtype) < BORDERLINE:
            return "differs", f"it should {'not ' * (dtype in stored.dtypes)}be offered in {dtype}"
    return None


def large_difference(suite: LargeSuite, id: str, fresh: Sampled) -> Change:
    """A stored golden whose samples are not the reference's raises `BackproofError`.

    The reference has just been compared with Keras, so that also finds a value that differs.
    """
    stored = suite.load(id)
    if stored.recipe != fresh.recipe:
        return "stale", "its recipe is not the script's"
    for dtype in stored.dtypes:
        stored.element_scales.get(dtype)
    if stored.dtypes != fresh.contents.dtypes:
        return "differs", f"it should be offered in {', '.join(fresh.contents.dtypes)}"
    return None


def _codes(golden: Golden, dtype: str, order: Golden) -> Array:
    codes = golden.element_scales[dtype]
    rows = [codes[step][name] for step, tensors in order.expected.items() for name in tensors]
    return np.concatenate(rows).astype(int)


def _equal(a: Tensors, b: Tensors) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[k], b[k], equal_nan=True) for k in a)
