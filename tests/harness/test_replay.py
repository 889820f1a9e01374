"""What a backend is handed."""

import pickle

import numpy as np
import pytest
from msgspec.structs import replace

from backproof import Backend
from backproof.backends.numpy import NumpyBackend
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.tensors.dtypes import DTYPES


class Spy(Backend):
    case = None

    def run(self, case, dtype):
        self.case = case
        yield from ()


def received(case, dtype):
    spy = Spy()
    replay(spy, case, dtype)
    return spy.case


def arrays(case):
    return [*case.initial.items(), *(item for step in case.steps for item in step.tensors.items())]


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_are_in_the_dtype_of_the_run(suite, dtype):
    case = received(suite.load("model/lstm-bidirectional-lengths").case, dtype)
    assert {v.dtype.name for k, v in arrays(case) if not k.endswith("/lengths")} == {dtype}
    assert {v.dtype.kind for k, v in arrays(case) if k.endswith("/lengths")} == {"i"}


def test_a_case_can_keep_tensors_in_float32(suite):
    case = suite.load("optimizer/multi-momentum-masters-mixed").case
    half = {name: value.dtype.name for name, value in received(case, "float16").initial.items()}
    assert half["params/weight/b"] == "float16"
    assert half["params/weight/a"] == half["params/master/b"] == "float32"
    assert "params/master/b" not in received(case, "float32").initial


def test_arrays_have_the_strides_that_the_case_asks_for(suite):
    case = suite.load("model/dense-relu").case
    strides = {"head/weight/kernel": "transposed", "hidden/weight/kernel": "offset"}
    given = received(replace(case, strides=strides), "float32")
    for name, value in arrays(given):
        assert value.flags.c_contiguous == (name not in strides)
    assert given.initial["head/weight/kernel"].flags.f_contiguous
    assert given.initial["hidden/weight/kernel"].strides[0] > 5 * 4
    for name in strides:
        np.testing.assert_array_equal(given.initial[name], case.initial[name])


def test_a_backend_sees_no_expected_value(suite):
    golden = suite.load("model/dense-relu")
    sent = pickle.dumps(received(golden.case, "float64"))
    assert golden.case.initial["head/weight/kernel"].astype(np.float64).tobytes() in sent
    for name, value in golden.expected[1].items():
        assert value.tobytes() not in sent, name


def test_a_dtype_that_the_backend_lacks_is_unsupported(suite):
    spy = Spy()
    spy.dtypes = ("float32",)
    done = replay(spy, suite.load("model/dense-relu").case, "float16")
    assert (done.status, done.message, spy.case) == ("unsupported", "no float16", None)


def test_a_backend_may_destroy_its_case(suite):
    class Destroyer(NumpyBackend):
        def run(self, case, dtype):
            yield from super().run(case, dtype)
            for _, value in arrays(case):
                value[...] = np.nan
            for part in (*case.nodes, case.optimizer):
                part.options.clear()
            case.nodes[-1].sources.clear()
            case.initial.clear()

    golden = suite.load("model/dense-relu")
    for dtype in ("float64", "float32", "float64"):
        result = judge(golden, replay(Destroyer(), golden.case, dtype), dtype)
        assert result.status == "pass", result.message
