"""The two claims about each bug: its witness shows it, and no recorded case does."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from backproof.backends.numpy import NumpyBackend
from backproof.generate.calibration import measure_scales
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.golden import Golden
from backproof.model.options import with_defaults
from backproof.store.large import read
from backproof.store.suite import Suite

from .backend import PlantedBackend
from .bugs import BUGS
from .sites import sites_of_case, sites_of_recipe

MARGIN = 100
"""A witness's error must be so many times the float32 tolerance."""


def witness_problem(name):
    """Judge the witness in float32 by the NumPy backend's float64 result. None if all is well."""
    case = BUGS[name].witness()
    expected = replay(NumpyBackend(), case, "float64").steps
    golden = Golden(case, expected, measure_scales(case, expected), ("float32",))
    right, wrong = (
        judge(golden, replay(PlantedBackend(bug), case, "float32"), "float32")
        for bug in (None, name)
    )
    if right.status != "pass":
        return f"without the bug, the witness gives {right.status}: {right.message}"
    if wrong.status != "fail" or wrong.divergence is None:
        return f"with the bug, the witness gives {wrong.status}: {wrong.message}"
    if wrong.worst is not None and wrong.worst < MARGIN:
        return f"the witness's error is only {wrong.worst:.3g} times the tolerance"
    return None


@cache
def recorded_sites():
    """For each recorded case, small or large."""
    suite = Suite()
    sites = {id: sites_of_case(suite.load(id).case) for id in suite.ids}
    for id in suite.large.ids:
        recipe = read(suite.large.path(id).read_bytes()).recipe
        sites[id] = sites_of_recipe(replace(recipe, spec=with_defaults(recipe.spec)))
    return sites


def suspects(name):
    """The recorded cases whose specs meet the trigger. In no other does the wrong kernel run."""
    return [
        id for id, sites in recorded_sites().items() if any(map(BUGS[name].triggered_by, sites))
    ]


def changes(name, id):
    """Whether the bug changes any number of a recorded case, in any of its dtypes."""
    golden = Suite().load(id)
    for dtype in golden.dtypes:
        right, wrong = (
            replay(b, golden.case, dtype) for b in (NumpyBackend(), PlantedBackend(name))
        )
        if right.status or wrong.status or not _equal(right.steps, wrong.steps):
            return True
    return False


def _equal(right, wrong):
    if not isinstance(right, dict):
        return np.array_equal(right.astype(float), wrong.astype(float), equal_nan=True)
    return right.keys() == wrong.keys() and all(_equal(right[k], wrong[k]) for k in right)
