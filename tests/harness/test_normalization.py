"""What the goldens of normalisation cannot show: refusals, and the room left for right kernels."""

import re
from functools import cache

import numpy as np
import pytest

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.generate.authoring import case, node, step
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.system.errors import InvalidCase


@pytest.mark.parametrize(
    ("op", "x", "options", "message"),
    [
        ("layer_norm", (2, 3), {"axis": (2,)}, "axis is [2], but x has shape [2, 3]"),
        ("layer_norm", (2, 3), {"axis": (1, -1)}, "names an axis of x twice"),
        ("layer_norm", (0, 3), {"axis": (0,)}, "a normalised axis cannot be empty"),
        ("layer_norm", (2, 3), {"epsilon": 0.0}, "epsilon"),
        ("rms_norm", (2, 3), {"scale": False, "zero_centered_scale": True}, "needs a scale"),
        ("group_norm", (2, 3, 4), {"groups": 3}, "groups must divide the input's 4 channels"),
        ("group_norm", (4,), {}, "needs axes for the batch and the channels"),
        ("group_norm", (2, 0, 4), {}, "axis 1 of group_norm/input/x cannot be empty"),
        ("batch_norm", (0, 4), {}, "axis 0 of batch_norm/input/x cannot be empty"),
        ("batch_norm", (2, 4), {}, "batch_norm/input/running_mean is missing"),
    ],
)
def test_what_means_nothing_is_refused(op, x, options, message):
    with pytest.raises(InvalidCase, match=re.escape(message)):
        case("a/b", nodes=[node(op, **options)], steps=[step({f"{op}/input/x": x}, mode="infer")])


@pytest.fixture(scope="module")
def run(suite):
    load = cache(suite.load)

    def result(backend, id, dtype):
        return judge(load(id), replay(backend, load(id).case, dtype), dtype)

    return result


class OneTermAtATime(Arithmetic):
    def sum(self, x, axis=0):
        return self.round(np.take(np.add.accumulate(x, axis), -1, axis))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("id", ["layer_norm/big-4163", "group_norm/big-channels-last"])
def test_a_kernel_may_add_one_term_at_a_time(run, id, dtype):
    backend = NumpyBackend()
    backend.arithmetic = OneTermAtATime
    assert run(backend, id, dtype).status == "pass"
