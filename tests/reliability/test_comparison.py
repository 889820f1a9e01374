"""A case passes if, and only if, every element is within its tolerance."""

import math
from collections import Counter
from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

from backproof.interface.replay import Replay
from backproof.judge.comparison import judge
from backproof.model.golden import SHARES
from backproof.results.tolerance import Tolerance

K = {"float32": 32, "float64": 32, "float16": 4, "bfloat16": 4}
TOLERANCES = [
    *[Tolerance()] * 3,
    *(Tolerance(k=k) for k in (0, 1e3)),
    *(Tolerance(rtol=1e-3), Tolerance(atol=1e-4), Tolerance(rtol=1e-6, atol=1e-30)),
]


def allowed(tolerance, dtype, scale, expected):
    """The rule of docs/tolerance.md, for one element."""
    if tolerance.rtol is not None or tolerance.atol is not None:
        return (tolerance.atol or 0) + (tolerance.rtol or 0) * abs(expected)
    limits, k = ml_dtypes.finfo(dtype), K[dtype] if tolerance.k is None else tolerance.k
    return k * float(limits.eps) * (scale + float(limits.smallest_normal))


def scale(golden, dtype, step, name, at):
    codes = golden.element_scales.get(dtype)
    return float(SHARES[codes[step][name][at]] if codes else 1) * golden.scales[step][name]


@pytest.mark.parametrize("dtype", K)
def test_against_a_loop_over_the_elements(suite, monkeypatch, dtype):
    monkeypatch.setattr("backproof.judge.targets.CHUNK", 7)
    stored, random, seen = suite.load("dense/basic"), Random(dtype), Counter()
    for _ in range(150):
        tolerance, size = random.choice(TOLERANCES), random.choice([1, 1, 0, 1e-310, 1e-40, 1e300])
        golden = replace(
            stored,
            expected={n: {k: v * size for k, v in s.items()} for n, s in stored.expected.items()},
            scales={n: {k: v * size for k, v in s.items()} for n, s in stored.scales.items()},
        )
        if random.random() < 0.5:
            golden = replace(golden, element_scales={})
        order = random.choice("CF")
        steps = {n: {k: v.copy(order) for k, v in s.items()} for n, s in golden.expected.items()}
        elements = [
            (n, name, index, x, allowed(tolerance, dtype, scale(golden, dtype, n, name, at), x))
            for n, tensors in golden.expected.items()
            for name, value in tensors.items()
            for at, (index, x) in enumerate((i, float(value[i])) for i in np.ndindex(value.shape))
        ]
        for n, name, index, x, room in random.sample(elements, random.randint(1, 3)):
            edge = x + random.choice([-room, room])
            near = [edge, math.nextafter(edge, x), math.nextafter(edge, math.inf), (x + edge) / 2]
            steps[n][name][index] = random.choice([*near * 4, -x, 0, math.nan, math.inf, -1e308])
        wrong = [
            (n, name, index)
            for n, name, index, x, room in elements
            if not abs(float(steps[n][name][index]) - x) <= room
        ]

        result = judge(golden, Replay(steps, len(steps)), dtype, tolerance=tolerance)
        seen[result.status] += 1
        assert result.status == ("fail" if wrong else "pass")
        if found := result.divergence:
            first = [place for place in wrong if place[:2] == wrong[0][:2]]
            assert (found.step, found.tensor, found.index) in first
            assert found.wrong == len(first)
    assert min(seen["pass"], seen["fail"]) > 20
