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
from backproof.faults import LARGE_FAULTS
from backproof.interface.replay import replay
from backproof.judge.comparison import judge

TILED = "attention/big-causal-64x300"


def having(**parts):
    backend = NumpyBackend()
    backend.arithmetic = parts.pop("arithmetic", Arithmetic)
    backend.ops, backend.optimizers = {**backend.ops, **parts}, {**backend.optimizers, **parts}
    return backend


def masked(queries, keys, seen):
    class Masked(Attention):
        def visible(self, inputs):
            mask = super().visible(inputs).copy()
            mask[..., queries, keys] = seen
            return mask

    return having(attention=Masked)


class KeysMissLastQueries(Attention):
    def backward(self, upstream):
        right, whole = super().backward(upstream), self.p.shape[-1] // 128 * 128
        self.q = self.q * (np.arange(self.q.shape[2]) < whole)[:, None]
        right["key"][:, :whole] = super().backward(upstream)["key"][:, :whole]
        return right


class ValuesMissLastQuery(Attention):
    def backward(self, upstream):
        dy = self.split(upstream["y"])
        dvalue = self.share_back(self.p[..., :-1, :].mT @ dy[..., :-1, :])
        return super().backward(upstream) | {"value": dvalue}


class LastTermDropped(Dense):
    def product(self, x, weights):
        super().product(x, weights)
        return self.fp.matmul(x[..., :-1], self.kernel[:-1])


class FirstTensorsOnly(Adam):
    def step(self, gradients, learning_rate):
        self.arithmetic = dict(list(self.arithmetic.items())[:320])
        return super().step(gradients, learning_rate)


BUGS = {
    "a tile's last key is dropped in later tiles": masked(slice(128, None), 127, False),
    "the last query does not see its own key": masked(-1, -1, False),
    "one later key leaks at a tile's end": masked(255, 256, True),
    "the keys' gradient misses the last tile of queries": having(attention=KeysMissLastQueries),
    "the values' gradient misses the last query": having(attention=ValuesMissLastQuery),
}
PLANTED = [
    *(
        pytest.param(backend, f"attention/big-{case}", id=f"{name}-{case}")
        for case in ("grouped-64x515", "grouped-128x1031", "peaked")
        for name, backend in BUGS.items()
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
    (found,), _ = diagnose(evidence, lambda *run: replay(backend, *run), seconds=np.inf)
    return found


@pytest.mark.parametrize("id", LARGE_FAULTS)
def test_each_fault_of_size_is_caught_and_named(suite, id):
    assert finding(suite, LARGE_FAULTS[id].backend(), CAUGHT_BY[id], "bfloat16").title == id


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
