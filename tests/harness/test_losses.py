"""The loss ops refuse what means nothing, and their goldens pass kernels that are right."""

from functools import lru_cache

import numpy as np
import pytest

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.cross_entropy import CrossEntropy
from backproof.generate.authoring import case, node, step
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.system.errors import InvalidCase


def one_step(op, inputs, **options):
    given = {f"{op}/input/{port}": data for port, data in inputs.items()}
    return case("mine/loss", nodes=[node(op, **options)], steps=[step(given, mode="infer")])


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("cross_entropy", {"target": [0, -100]}, {}, "between 0 and 2"),
        ("cross_entropy", {"target": [0, -1]}, {"ignore_index": -100}, "between 0 and 2"),
        ("cross_entropy", {"target": [3, -100]}, {"ignore_index": -100}, "between 0 and 2"),
        ("cross_entropy", {"target": [0, 1, 2]}, {}, "has shape"),
        ("cross_entropy", {"target": [0.0, 1.0]}, {}, "must hold integers"),
        ("cross_entropy", {"target": [0, 1], "class_weights": (2,)}, {}, "has shape"),
        ("cross_entropy", {"target": [0, 1]}, {"label_smoothing": 1.5}, "label_smoothing"),
        ("linear_cross_entropy", {"target": [0, 2]}, {"classes": 2}, "between 0 and 1"),
        ("binary_cross_entropy", {"target": (2, 1)}, {}, "has shape"),
        ("regression_loss", {"target": (2, 3)}, {"delta": 2.0}, "mse has no delta"),
        ("regression_loss", {"target": (2, 3)}, {"reduction": "batchmean"}, "reduction"),
    ],
)
def test_a_meaningless_loss_is_refused(op, inputs, options, message):
    with pytest.raises(InvalidCase, match=message):
        one_step(op, {"x": (2, 3)} | inputs, **options)


def test_an_ignored_index_may_lie_past_the_last_class():
    built = one_step("cross_entropy", {"x": np.zeros((2, 3)), "target": [255, 1]}, ignore_index=255)
    found = replay(NumpyBackend(), built, "float64").steps[0]
    assert found["cross_entropy/output/y"] == pytest.approx(np.log(3))


def having(layer):
    backend = NumpyBackend()
    backend.ops = {**backend.ops, "cross_entropy": layer}
    return backend


@pytest.fixture(scope="module")
def load(suite):
    return lru_cache(maxsize=2)(suite.load)


class Online(CrossEntropy):
    """Keeps a running maximum and sum over blocks, in float32."""

    def logsumexp(self, x):
        largest, total = np.float32(-np.inf), np.float32(0)
        for block in np.split(x, range(4096, x.shape[-1], 4096), -1):
            old, largest = largest, np.maximum(largest, block.max(-1, keepdims=True))
            total = total * np.exp(old - largest) + np.exp(block - largest).sum(-1, keepdims=True)
        return largest + np.log(total)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_online_softmax_uses_under_half_the_tolerance(load, dtype):
    golden = load("loss/big-cross-entropy-smoothed-32003")
    result = judge(golden, replay(having(Online), golden.case, dtype), dtype)
    assert (result.status, result.worst < 0.5) == ("pass", True)
