"""Cross-check values that were recorded elsewhere, and add them to a folder of goldens."""

from dataclasses import replace

import numpy as np

import backproof
from backproof.backends.numpy import NumpyBackend
from backproof.generate.calibration import Refused, measure_scales, unsuitability
from backproof.interface.replay import Replay, replay
from backproof.judge.comparison import judge
from backproof.model.case import Case, spec_of
from backproof.model.golden import Golden
from backproof.model.options import without_defaults
from backproof.model.plan import plan
from backproof.store.codec import encode
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Tensors
from backproof.tensors.dtypes import HALF


def adopt(case: Case, recorded: dict[int, Tensors], source: str) -> Golden:
    """Make a golden of float32 values, blunt or not. Raises `Refused` if one is wrong.

    The scales come from the NumPy backend alone: measured against a wrong recorded value, the
    noise would include its error, and the tolerance would grow to accept it.
    """
    names = [[name for name in step if name in recorded[n]] for n, step in enumerate(plan(case))]

    def held(steps: dict[int, Tensors]) -> dict[int, Tensors]:
        return {n: {k: steps[n][k].astype(np.float64) for k in ks} for n, ks in enumerate(names)}

    with np.errstate(all="ignore"):  # `measure_scales` names a tensor that overflows
        exact = replay(NumpyBackend(), case, "float64")
        if exact.status:
            raise Refused(f"the NumPy backend cannot run it: {exact.message}")
        ours = held(exact.steps)
        reference = Golden(case, ours, measure_scales(case, ours), ("float32",))
    verdict = judge(reference, Replay(recorded, len(recorded)), "float32")
    if verdict.status != "pass":
        raise Refused(f"a recorded value is not the NumPy backend's: {verdict.message}")

    golden = replace(reference, expected=held(recorded))
    verdict = judge(golden, replay(NumpyBackend(), case, "float32"), "float32")
    if verdict.status != "pass":
        raise Refused(f"the NumPy backend misses a recorded value in float32: {verdict.message}")
    half = [dtype for dtype in HALF if unsuitability(golden, dtype) < 1]
    provenance = {
        "importer": f"backproof {backproof.__version__}",
        "source": source,
        "dtype": "float32",
    }
    return replace(golden, dtypes=("float32", *half), provenance=provenance)


def add(goldens: list[Golden], suite: Suite) -> list[str]:
    """Write those that are new and return their ids. Write none if an id is taken by another."""
    present = [golden for golden in goldens if suite.path(golden.case.id).exists()]
    for golden in present:
        if _contents(suite.load(golden.case.id)) != _contents(golden):
            raise BackproofError(
                f"{suite.path(golden.case.id)} holds a different golden, so nothing was written. "
                "Delete it to replace it, or choose another --out."
            )
    new = [golden for golden in goldens if golden not in present]
    for golden in new:
        suite.save(golden.case.id, encode(golden))
    if present:
        suite.tidy([golden.case.id for golden in present], forget=())
    return [golden.case.id for golden in new]


def _contents(golden: Golden) -> object:
    """All that came from the source. Scales are estimates, and differ between processors."""
    case = golden.case
    groups = [case.initial, *(step.tensors for step in case.steps), *golden.expected.values()]
    arrays = [{k: (v.shape, v.tobytes()) for k, v in tensors.items()} for tensors in groups]
    return without_defaults(spec_of(case)), arrays
