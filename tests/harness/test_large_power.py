"""In bfloat16 alone, the large cases catch bugs of size, and pass kernels that are right."""

from functools import lru_cache

import numpy as np
import pytest

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.attention import Attention
from backproof.backends.numpy.dense import Dense
from backproof.backends.numpy.optimizers import Adam
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.faults import FAULTS, LARGE_FAULTS
from backproof.interface.replay import replay
from backproof.judge.comparison import judge

TILED = "attention/big-causal-64x300"


def having(**parts):
    backend = NumpyBackend()
    backend.arithmetic = parts.pop("arithmetic", Arithmetic)
    backend.ops, backend.optimizers = {**backend.ops, **parts}, {**backend.optimizers, **parts}
    return backend


class LastTermDropped(Dense):
    def product(self, x, weights):
        super().product(x, weights)
        return self.fp.matmul(x[..., :-1], self.kernel[:-1])


class FirstTensorsOnly(Adam):
    def step(self, gradients, learning_rate):
        self.arithmetic = dict(list(self.arithmetic.items())[:320])
        return super().step(gradients, learning_rate)


ATTENTION = [f"attention/big-{name}" for name in ("grouped-64x515", "grouped-128x1031", "peaked")]
NORMS = ["layer_norm/big-4163", "layer_norm/big-mean-771", "rms_norm/big-4163"]
LOSSES = ["loss/big-cross-entropy-32003", "loss/big-cross-entropy-smoothed-32003"]
SUBTLE = {
    "attention-last-key-of-tile-dropped": ATTENTION,
    "attention-last-query-misses-last-key": ATTENTION,
    "attention-key-leaks-across-tiles": ATTENTION,
    "attention-key-gradient-misses-last-tile": ATTENTION,
    "attention-value-gradient-misses-last-query": ATTENTION,
    "norm-variance-misses-tail": NORMS,
    "norm-dx-lacks-variance-term": NORMS,
    "norm-dx-lacks-mean-term": NORMS[:2],
    "norm-scale-gradient-misses-last-row": NORMS,
    "cross-entropy-last-block-dropped": LOSSES,
    "cross-entropy-gradient-lacks-softmax": LOSSES,
    "cross-entropy-last-block-not-written": LOSSES,
    # Over a real vocabulary, the missing s / classes is below the floor of the tolerance.
    "cross-entropy-gradient-not-smoothed": ["loss/cross-entropy-smoothed"],
    "product-tail-dropped": ["dense/big-odd-sizes"],
}
"""The bugs that docs/power.md counts in bfloat16, each with the cases that must catch it."""
PLANTED = [
    *(
        pytest.param((FAULTS | LARGE_FAULTS)[id].backend(), case, id=f"{id}-{case}")
        for case, id in sorted((case, id) for id, cases in SUBTLE.items() for case in cases)
    ),
    (having(dense=LastTermDropped), "dense/big-odd-sizes"),
    (having(dense=LastTermDropped), "dense/big-50257-features"),
    (having(adam=FirstTensorsOnly), "optimizer/big-adam-331-tensors"),
]
CAUGHT_BY = {
    "product-summed-in-16-bits": "dense/big-sum-features",
    "bias-gradient-summed-in-16-bits": "dense/big-sum-rows",
    "embedding-gradient-summed-in-16-bits": "embedding/big-repeats-70000",
    "product-tail-dropped": "dense/big-odd-sizes",
    "dense-rows-wrap-at-15-bits": "dense/big-rows-32769",
    "embedding-indices-wrap-at-16-bits": "embedding/big-look-ups-65537",
    "norm-variance-misses-tail": "rms_norm/big-4163",
    "norm-scale-gradient-summed-in-16-bits": "rms_norm/big-sum-rows",
    "norm-split-scale-gradient-not-stored": "layer_norm/big-mean-771",
    "group-norm-one-scale-gradient-incomplete": "group_norm/big-channels-last",
    "attention-tiles-not-rescaled": TILED,
    "attention-last-tile-unmasked": "attention/big-128x257",
    "attention-query-gradient-stops-at-first-tile": TILED,
    "attention-value-gradient-columns-lost": "attention/big-narrow-values",
    "attention-last-key-of-tile-dropped": TILED,
    "attention-last-query-misses-last-key": TILED,
    "attention-key-leaks-across-tiles": TILED,
    "attention-key-gradient-misses-last-tile": TILED,
    "attention-value-gradient-misses-last-query": TILED,
    "norm-scale-gradient-misses-last-row": "layer_norm/big-mean-771",
    "cross-entropy-last-block-dropped": "loss/big-cross-entropy-32003",
    "cross-entropy-last-block-not-written": "loss/big-cross-entropy-32003",
    "dense-input-gradient-stops-at-15-bits": "dense/big-50257-units",
    "conv-replicate-padding-stops-at-16-bits": "conv/big-replicate-65537",
    "max-ties-counted-in-float16": "elementwise/big-max-ties-70000",
    "reduction-summed-in-16-bits": "elementwise/big-mean-70000",
    "average-pool-summed-in-16-bits": "pool/big-sum-positions",
    "max-pool-positions-wrap-at-16-bits": "pool/big-positions-66564",
    "resize-positions-in-16-bits": "resize/big-deeplab",
    "scan-state-gradient-in-16-bits": "scan/big-gla-sum-2051",
}


@pytest.fixture(scope="module")
def load(suite):
    return lru_cache(maxsize=3)(suite.load)


@pytest.mark.parametrize(("backend", "case"), PLANTED)
def test_a_bug_at_an_edge_is_caught(load, backend, case):
    golden = load(case)
    result = judge(golden, replay(backend, golden.case, "bfloat16"), "bfloat16")
    assert (result.status, result.worst > 1.5) == ("fail", True)


def finding(suite, backend, case, dtype):
    golden, evidence = suite.load(case), Evidence(suite)
    done = replay(backend, golden.case, dtype)
    evidence.add_failure(judge(golden, done, dtype), golden, done)
    (found,), _ = diagnose(
        evidence, lambda *run: replay(backend, *run), seconds=np.inf, search=False
    )
    return found


@pytest.mark.parametrize("id", LARGE_FAULTS)
def test_each_fault_of_size_is_caught_and_named(suite, id):
    fault = LARGE_FAULTS[id]
    dtype = "bfloat16" if "bfloat16" in fault.dtypes else "float16"
    assert finding(suite, fault.backend(), CAUGHT_BY[id], dtype).title == id


def test_shrinking_finds_the_size_at_which_a_bug_starts(suite):
    class LateRowsLost(Dense):
        def product_back(self, dz):
            return super().product_back(dz * (np.arange(len(dz)) < 20000)[:, None])

    found = finding(suite, having(dense=LateRowsLost), "dense/big-rows-65537", "float32")
    assert (found.title, found.faults) == ("the backward pass is wrong in dense", ())
    assert found.when.endswith("fails with axis 0 of x = 20,001, and passes with 20,000")


class Flash(Attention):
    """Scales the queries first, divides last, and takes the row sums from the stored output."""

    def forward(self, inputs, weights, training):
        self.q, self.k, self.v = (self.split(inputs[name]) for name in ("query", "key", "value"))
        self.scale, r = self.scaling(self.q.shape[-1]), self.fp.round
        scores = np.where(self.visible(inputs), r(self.q * self.scale) @ self.k.mT, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        total = weights.sum(-1, keepdims=True)
        self.p, self.y = weights / total, r(r(weights) @ self.v / total)
        return {"y": self.join(self.y)}

    def backward(self, upstream):
        dy, r = self.split(upstream["y"]), self.fp.round
        ds = r(self.p * (dy @ self.v.mT - (dy * self.y).sum(-1, keepdims=True))) * self.scale
        found = {"query": ds @ self.k, "key": ds.mT @ self.q, "value": r(self.p).mT @ dy}
        return {name: self.join(gradient) for name, gradient in found.items()}


class OneTermAtATime(Arithmetic):
    def matmul(self, a, b):
        return self.round(np.add.accumulate(a[..., None] * b, -2)[..., -1, :])

    def sum(self, x, axis=0):
        return self.round(np.take(np.add.accumulate(x, axis), -1, axis))


@pytest.mark.parametrize(
    ("backend", "case", "dtype"),
    [
        (having(attention=Flash), TILED, "bfloat16"),
        (having(attention=Flash), "attention/big-peaked", "float16"),
        (having(attention=Flash), "attention/big-decode", "bfloat16"),
        (having(arithmetic=OneTermAtATime), "dense/big-sum-features", "float32"),
        (having(arithmetic=OneTermAtATime), "dense/big-rows-65537", "float32"),
        (having(arithmetic=OneTermAtATime), "optimizer/big-clip-norm", "float32"),
    ],
)
def test_a_right_kernel_uses_under_half_the_tolerance(load, backend, case, dtype):
    golden = load(case)
    result = judge(golden, replay(backend, golden.case, dtype), dtype)
    assert (result.status, result.worst < 0.5) == ("pass", True)
