"""The recorder refuses a golden that cannot be trusted. NumPy stands in as the source."""

import numpy as np
import pytest

import backproof
from backproof.generate.calibration import Refused
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.store import codec
from backproof.tensors.dtypes import DTYPES
from backproof_gen import Draw, case, node, optimizer, recording, step
from backproof_gen.recorder import Recorder

NUMPY = backproof.load_backend("numpy")
X = {"rnn/input/x": (2, 3, 2)}
MODEL = case(
    "mine/model",
    nodes=[node("rnn", units=3), node("dense", units=2)],
    loss="mse",
    optimizer=optimizer("sgd"),
    steps=[
        step(X, learning_rate=0.25, checked=False),
        step(X, mode="infer", checked=False),
        step(X, learning_rate=0.5, carry=True),
    ],
)


class Broken(backproof.Backend):
    """NumPy, with one tensor changed wherever it occurs."""

    def __init__(self, name, change):
        self.name, self.change = name, change

    def run(self, case, dtype):
        for tensors in NUMPY.run(case, dtype):
            yield {k: self.change(v) if k == self.name else v for k, v in tensors.items()}


def dense(x=(2, 3), upstream=(2, 4), **fields):
    given = {"dense/input/x": x} | ({} if upstream is None else {"dense/upstream/y": upstream})
    return case("mine/dense", nodes=[node("dense", units=4)], steps=[step(given)], **fields)


def test_a_right_source_is_accepted():
    golden = Recorder(NUMPY).record(MODEL)
    assert list(golden.expected) == [2]
    assert golden.provenance["seed"] == MODEL.id
    for name, value in golden.expected[2].items():
        assert abs(value).max() <= golden.scales[2][name] < 100
    for dtype in golden.dtypes:
        assert judge(golden, replay(NUMPY, MODEL, dtype), dtype).status == "pass"


@pytest.mark.parametrize(
    "name", ["rnn/dx/x", "rnn/grad/recurrent_kernel_l0", "dense/grad/bias", "loss"]
)
def test_a_gradient_that_is_not_the_slope_is_refused(name):
    with pytest.raises(Refused, match=r"step 2: .* a finite difference gives"):
        Recorder(Broken(name, lambda value: value * 1.001)).record(MODEL)


def test_a_forward_pass_that_numpy_disagrees_with_is_refused():
    # A constant offset leaves the slope as it is.
    with pytest.raises(Refused, match=r"NumPy backend disagrees.*dense/output/y"):
        Recorder(Broken("dense/output/y", lambda value: value + 1e-11)).record(dense())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda value: value * np.nan, "not finite float64"),
        (lambda value: value.astype(np.float32), "not finite float64"),
        (np.transpose, r"no dense/output/y of shape \[2, 4\]"),
        (lambda value: value[9], "cannot run it: IndexError"),
    ],
)
def test_a_malformed_answer_is_refused(change, cause):
    with pytest.raises(Refused, match=cause):
        Recorder(Broken("dense/output/y", change)).record(dense())


def test_a_case_that_zeros_would_pass_is_refused():
    with pytest.raises(Refused, match="skip every dx and grad tensor"):
        Recorder(NUMPY).record(dense(upstream=np.zeros((2, 4))))


def test_an_update_below_the_tolerance_is_refused():
    tiny = case(
        "mine/sgd",
        optimizer=optimizer("sgd"),
        initial={"p/weight/w": (5,)},
        steps=[step(learning_rate=1e-7)],
    )
    with pytest.raises(Refused, match="skip every weight tensor"):
        Recorder(NUMPY).record(tiny)


def test_a_scale_that_is_not_finite_is_refused():
    huge = dense(Draw((2, 3), high=1e30), None, initial={"*": Draw(high=1e30)})
    with pytest.raises(Refused, match="dense/output/y is not finite in float32"):
        Recorder(NUMPY).record(huge)


def test_cancellation_widens_the_scale():
    initial = {"*/kernel": np.ones((2, 4)), "*/bias": np.ones(4)}
    golden = Recorder(NUMPY).record(dense([[1000, -1000]], None, initial=initial))
    assert (golden.expected[0]["dense/output/y"] == 1).all()
    assert golden.scales[0]["dense/output/y"] > 500


def test_a_dtype_that_overflows_is_not_offered():
    assert set(Recorder(NUMPY).record(dense()).dtypes) == set(DTYPES)
    large = Recorder(NUMPY).record(dense(Draw((2, 3), high=1e6)))
    assert set(large.dtypes) == set(DTYPES) - {"float16"}


def test_an_exact_tensor_is_offered_only_where_it_can_be_met():
    def exact(bits):
        x, weights = (Draw(shape, low=0.5, bits=bits) for shape in ((2, 3), None))
        return Recorder(NUMPY).record(
            dense(x, None, initial={"*": weights}, exact=["dense/output/y"])
        )

    assert set(exact(2).dtypes) == set(DTYPES)
    assert set(exact(10).dtypes) == {"float32", "float64"}
    with pytest.raises(Refused, match="dense/output/y is declared exact"):
        exact(24)


@pytest.mark.parametrize("argument", [0.0, 2e-8])
def test_a_kink_within_the_difference_neither_refuses_nor_excuses(argument):
    on_kink = case(
        "mine/relu",
        nodes=[node("dense", units=4, activation="relu")],
        initial={"*/kernel": np.ones((2, 4)), "*/bias": np.zeros(4)},
        steps=[step({"dense/input/x": [[argument, 0], [0.01, 0.02]], "dense/upstream/y": (2, 4)})],
    )
    gradient = Recorder(NUMPY).record(on_kink).expected[0]["dense/dx/x"]
    assert gradient[0].any() == bool(argument)
    with pytest.raises(Refused, match="a finite difference gives"):
        Recorder(Broken("dense/grad/bias", lambda value: value * 1.001)).record(on_kink)


def test_a_golden_that_no_one_could_read_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "Recorder", lambda: Recorder(NUMPY))
    monkeypatch.setattr(codec, "FREE_ELEMENTS", 1)
    monkeypatch.setattr(codec, "ELEMENTS_PER_BYTE", 0)
    outcome, data = recording.GoldenChecker(tmp_path).check(dense())
    assert (outcome.state, data) == ("refused", None)
    assert "elements to compute from" in outcome.reason
