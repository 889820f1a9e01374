"""Measure a scale for each element of a golden. docs/tolerance.md gives the rule."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from backproof.generate.runs import NoisyRuns, NumpyRuns, Steps
from backproof.model.golden import Golden, encode_scales
from backproof.tensors.arrays import Tensors
from backproof.tensors.dtypes import EPS, HALF
from backproof.tensors.names import unmastered

FLOOR, HALF_FLOOR = 2.0**-4, 2.0**-8
"""No element's scale is below this share of its tensor's."""


def with_element_scales(
    golden: Golden, runs: NoisyRuns | None = None, uncapped: Collection[str] = ()
) -> Golden:
    """In the dtypes that are `uncapped`, noise may raise an element's scale above its tensor's."""
    exact, runs = golden.expected, runs or NumpyRuns(golden.case)
    noise = {
        dtype: _noise(golden, dtype, runs("element", dtype))
        for dtype in ("float32", *(dtype for dtype in HALF if dtype in golden.dtypes))
    }
    tanh = _noise(golden, "float32", runs("tanh", "float32"))
    wide = _noise(golden, "float32", runs("wide", "float32"))
    codes: dict[str, dict[int, Tensors]] = {dtype: {} for dtype in golden.dtypes}
    for dtype, step in ((dtype, step) for dtype in codes for step in exact):
        codes[dtype][step] = {}
        for name, value in exact[step].items():
            whole = golden.scales[step][name]
            scale = np.maximum(abs(value), noise["float32"][step][name])
            if dtype in HALF:
                scale = np.maximum(scale, noise[dtype][step][name])
            scale = np.clip(scale, (HALF_FLOOR if dtype in HALF else FLOOR) * whole, whole)
            if dtype in uncapped:
                scale = np.maximum(scale, noise[dtype][step][name])
            if dtype == "float32":
                scale = np.maximum(scale, tanh[step][name])
            if dtype not in HALF:
                scale = np.maximum(scale, wide[step][name])
            codes[dtype][step][name] = encode_scales(scale.ravel(), whole)
    return replace(golden, element_scales=codes)


def _noise(golden: Golden, dtype: str, runs: Iterable[Steps]) -> dict[int, Tensors]:
    """Each element's largest error in these runs, over the eps of the dtype that holds it."""
    exact = golden.expected
    noise = {n: {k: np.zeros(v.shape) for k, v in tensors.items()} for n, tensors in exact.items()}
    for steps in runs:
        for step, name in ((n, name) for n, tensors in exact.items() for name in tensors):
            actual = steps[step][name if name in steps[step] else unmastered(name)]
            error = abs(actual.astype(np.float64) - exact[step][name])
            eps = EPS[golden.case.dtype_of(name, dtype)]
            # Where a run overflows, the element gets its tensor's scale.
            error = np.where(np.isfinite(error), error / eps, golden.scales[step][name])
            noise[step][name] = np.maximum(noise[step][name], error)
    return noise
