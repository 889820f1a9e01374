"""A stored golden stays through last-bit differences, and through nothing more."""

from dataclasses import replace

import numpy as np
import pytest

import backproof
from backproof.store.codec import decode, encode
from backproof_gen import Draw, case, node, step
from backproof_gen.recorder import Recorder
from backproof_gen.staleness import difference

Y = "dense/output/y"


def recorded(x=(2, 3), **fields):
    built = case(
        "mine/dense", nodes=[node("dense", units=4)], steps=[step({"dense/input/x": x})], **fields
    )
    return Recorder(backproof.load_backend("numpy")).record(built)


@pytest.fixture(scope="module")
def fresh():
    return recorded()


def test_last_bits_an_estimate_and_provenance_may_differ(fresh):
    stored = replace(
        decode(encode(fresh)),
        expected={0: {Y: np.nextafter(fresh.expected[0][Y], 9)}},
        scales={0: {Y: fresh.scales[0][Y] * 1.5}},
        provenance={"source": "an older release"},
    )
    assert difference(stored, fresh) is None


@pytest.mark.parametrize(
    ("fields", "part"),
    [
        ({"about": "Other words."}, "spec"),
        ({"x": (5, 3)}, "inputs"),
        ({"x": Draw((2, 3), bits=23)}, "inputs"),
        ({"initial": {"*/bias": Draw(high=0.25)}}, "inputs"),
    ],
)
def test_a_changed_script_makes_it_stale(fresh, fields, part):
    state, reason = difference(recorded(**fields), fresh)
    assert (state, reason.split()[1]) == ("stale", part)


def test_a_lost_tensor_makes_it_stale(suite):
    whole = suite.load("model/rnn-classic-single")
    fewer = {name: value for name, value in whole.expected[0].items() if name != "rnn/dx/x"}
    assert difference(replace(whole, expected={0: fewer}), whole)[0] == "stale"


def test_one_value_past_the_float64_tolerance_differs(fresh):
    value = fresh.expected[0][Y].copy()
    value[1, 2] += 64 * 2.0**-52 * fresh.scales[0][Y]
    state, reason = difference(replace(fresh, expected={0: {Y: value}}), fresh)
    assert state == "differs"
    assert f"{Y} is off by" in reason


@pytest.mark.parametrize("factor", [0.25, 4])
def test_a_scale_that_is_far_off_differs(fresh, factor):
    state, reason = difference(replace(fresh, scales={0: {Y: fresh.scales[0][Y] * factor}}), fresh)
    assert state == "differs"
    assert f"{Y} has the scale" in reason


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_dtype_that_is_withheld_differs(fresh, dtype):
    stored = replace(fresh, dtypes=tuple(d for d in fresh.dtypes if d != dtype))
    assert difference(stored, fresh) == ("differs", f"it should be offered in {dtype}")


def test_a_dtype_that_cannot_hold_the_case_differs():
    large = recorded(Draw((2, 3), high=1e6))
    stored = replace(large, dtypes=(*large.dtypes, "float16"))
    assert difference(stored, large) == ("differs", "it should not be offered in float16")
