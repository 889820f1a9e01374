"""Measure a scale for each element of a golden. docs/tolerance.md gives the rule."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from backproof.generate.noise import (
    HardwareTanh,
    Jittered,
    NoisyArithmetic,
    RoundedAngles,
    noisy_replay,
)
from backproof.model.golden import Golden, encode_scales
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import EPS, HALF
from backproof.tensors.names import unmastered

RUNS = [*[NoisyArithmetic] * 4, *[Jittered] * 12]
"""The plain runs show errors that drift one way, which jitter would hide."""
TANH_RUNS = [HardwareTanh] * 8
ANGLE_RUNS = [RoundedAngles] * 8
FLOOR, HALF_FLOOR = 2.0**-4, 2.0**-8
"""No element's scale is below this share of its tensor's."""


def with_element_scales(golden: Golden) -> Golden:
    exact = golden.expected
    noise = {
        dtype: _noise(golden, dtype, RUNS)
        for dtype in ("float32", *(dtype for dtype in HALF if dtype in golden.dtypes))
    }
    calls = _calls(golden)
    tanh = _noise(golden, "float32", TANH_RUNS) if "tanh" in calls else None
    angles = _noise(golden, "float32", ANGLE_RUNS) if "angle" in calls else None
    codes: dict[str, dict[int, Tensors]] = {dtype: {} for dtype in golden.dtypes}
    for dtype, step in ((dtype, step) for dtype in codes for step in exact):
        codes[dtype][step] = {}
        for name, value in exact[step].items():
            whole = golden.scales[step][name]
            scale = np.maximum(abs(value), noise["float32"][step][name])
            if dtype in HALF:
                scale = np.maximum(scale, noise[dtype][step][name])
            scale = np.clip(scale, (HALF_FLOOR if dtype in HALF else FLOOR) * whole, whole)
            if dtype == "float32" and tanh:
                scale = np.maximum(scale, tanh[step][name])
            if dtype not in HALF and angles:
                scale = np.maximum(scale, angles[step][name])
            codes[dtype][step][name] = encode_scales(scale.ravel(), whole)
    return replace(golden, element_scales=codes)


def _noise(golden: Golden, dtype: str, runs: Iterable[type[NoisyArithmetic]]) -> dict[int, Tensors]:
    """Each element's largest error in these runs, over the eps of the dtype that holds it."""
    exact = golden.expected
    noise = {n: {k: np.zeros(v.shape) for k, v in tensors.items()} for n, tensors in exact.items()}
    for run, arithmetic in enumerate(runs):
        steps = noisy_replay(golden.case, dtype, run, arithmetic).steps
        for step, name in ((n, name) for n, tensors in exact.items() for name in tensors):
            actual = steps[step][name if name in steps[step] else unmastered(name)]
            error = abs(actual.astype(np.float64) - exact[step][name])
            eps = EPS[golden.case.dtype_of(name, dtype)]
            # Where a run overflows, the element gets its tensor's scale.
            error = np.where(np.isfinite(error), error / eps, golden.scales[step][name])
            noise[step][name] = np.maximum(noise[step][name], error)
    return noise


def _calls(golden: Golden) -> set[str]:
    """Which of the primitives with runs of their own a kernel may call in this case."""
    calls = set()

    class Watching(NoisyArithmetic):
        def angle(self, z: Array) -> Array:
            calls.add("angle")
            return z

        def tanh(self, z: Array) -> Array:
            calls.add("tanh")
            return super().tanh(z)

        def sigmoid(self, z: Array) -> Array:
            return np.asarray((1 + self.tanh(z / 2)) / 2)

    noisy_replay(golden.case, "float32", 0, Watching)
    return calls
