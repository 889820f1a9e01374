"""The Keras backend against small cases whose answers can be derived on paper."""

import math

import numpy as np
import pytest

from backproof import Unsupported
from backproof.model.case import prepare
from backproof.model.plan import plan
from backproof.tensors.dtypes import DTYPES
from backproof_gen import Draw, case, node, optimizer, step

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run():
    from backproof_gen.keras_backend import KerasBackend

    return lambda built, dtype="float64": list(KerasBackend().run(prepare(built, dtype), dtype))


def assert_values(tensors, expected):
    """Float32 rounding anywhere would be some 1e7 times this tolerance."""
    for name, values in expected.items():
        np.testing.assert_allclose(tensors[name].ravel(), values, rtol=2e-15, err_msg=name)


def linear_rnn(steps, **options):
    """h = 2 x + p / 2"""
    return case(
        "rnn/linear",
        nodes=[node("rnn", units=1, activation="linear", biases=0, **options)],
        initial={"rnn/weight/kernel_l0": [[2]], "rnn/weight/recurrent_kernel_l0": [[0.5]]},
        steps=steps,
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_are_those_of_the_plan(run, dtype):
    x = {"lstm/input/x": (2, 3, 4), "lstm/input/lengths": [3, 2]}
    built = case(
        "model/everything",
        nodes=[
            node("lstm", units=2, layers=2, direction="bidirectional", dropout=0.25, biases=2),
            node("gru", units=3, recurrent_dropout=0.5, gate_activation="hard_sigmoid_fifth"),
            node("dense", units=2),
        ],
        loss="softmax_cross_entropy",
        optimizer=optimizer("rmsprop", rho=0.9, epsilon=0.01, centered=True, momentum=0.5),
        steps=[
            step(x | {"lstm/input/c0": Draw(), "gru/upstream/h_n": Draw()}, learning_rate=0.1),
            step(x, learning_rate=0.1, carry=True),
            step(x, mode="infer"),
        ],
    )
    for tensors, planned in zip(run(built, dtype), plan(built), strict=True):
        found = {name: (value.shape, value.dtype.name) for name, value in tensors.items()}
        assert found == {name: (tensor.shape, dtype) for name, tensor in planned.items()}


@pytest.mark.parametrize(
    ("options", "y", "h_n"),
    [
        ({}, [2, 7, 0], 7),
        ({"padded_output": "repeat"}, [2, 7, 7], 7),
        ({"return_sequences": False}, [7], 7),
        ({"direction": "reverse"}, [5, 6, 0], 5),
        ({"direction": "reverse", "output_order": "processing"}, [0, 6, 5], 5),
    ],
)
def test_padding(run, options, y, h_n):
    steps = [step({"rnn/input/x": [[[1], [3], [9]]], "rnn/input/lengths": [2]})]
    (tensors,) = run(linear_rnn(steps, **options))
    assert_values(tensors, {"rnn/output/y": y, "rnn/output/h_n": [h_n]})


def test_given_mask_and_carried_state(run):
    given = {"rnn/input/x": [[[1]], [[3]]], "rnn/input/recurrent_mask": [[[1], [0]]]}
    steps = [
        step(given),
        step(given | {"rnn/upstream/h_n": [[[1], [1]]]}, carry=True),
        step(given, carry=True, mode="infer"),
    ]
    _, trained, inferred = run(linear_rnn(steps, recurrent_dropout=0.5))
    # The carried state is (2, 6), so p = (4, 0). No gradient reaches the first step.
    assert_values(
        trained,
        {"rnn/output/y": [4, 6], "rnn/grad/kernel_l0": [4], "rnn/grad/recurrent_kernel_l0": [4]},
    )
    assert_values(inferred, {"rnn/output/y": [4, 9]})


def test_fan_out_gives_each_reader_its_own_dx(run):
    reads = {"x": "a/output/y"}
    built = case(
        "model/fan_out",
        nodes=[
            node("dense", "a", units=1, bias=False),
            node("dense", "b", units=1, bias=False, sources=reads),
            node("dense", "c", units=1, bias=False, sources=reads),
        ],
        initial={"a/weight/kernel": [[2]], "b/weight/kernel": [[3]], "c/weight/kernel": [[5]]},
        loss="mse",
        steps=[step({"a/input/x": [1], "b/upstream/y": [1], "c/upstream/y": [1], "label": [8]})],
    )
    # c's y is 10, so its gradient is 2 (10 - 8) + 1.
    assert_values(run(built)[0], {"loss": [4], "b/dx/x": [3], "c/dx/x": [25], "a/dx/x": [56]})


def test_cross_entropy_takes_a_sigmoid_output_as_its_logit(run):
    built = case(
        "model/sigmoid_twice",
        nodes=[node("dense", units=1, bias=False, activation="sigmoid")],
        loss="sigmoid_cross_entropy",
        steps=[step({"dense/input/x": [[0]], "label": [[1]]})],
    )
    assert_values(run(built)[0], {"loss": [math.log1p(math.exp(-0.5))]})


@pytest.mark.parametrize(
    ("placement", "epsilon"), [("corrected", 0.5), ("uncorrected", 0.5 / math.sqrt(7 / 16))]
)
def test_adam_resumes(run, placement, epsilon):
    options = {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.5, "epsilon_placement": placement}
    built = case(
        "optimizer/adam",
        optimizer=optimizer("adam", initial_step=1, **options),
        initial={"p/weight/w": [1], "p/slot/w.m": [4], "p/slot/w.v": [8]},
        steps=[step({"p/grad/w": [2]}, learning_rate=0.125)],
    )
    # At t = 2, c1 = 3/4 and c2 = 7/16, so m / c1 = 4 and sqrt(v / c2) = 4.
    weight = 1 - 0.5 / (4 + epsilon)
    assert_values(run(built)[0], {"p/slot/w.m": [3], "p/slot/w.v": [7], "p/weight/w": [weight]})


def test_duplicate_rows_are_summed_before_they_are_squared(run):
    built = case(
        "optimizer/sparse",
        optimizer=optimizer("adagrad", epsilon=7.0),
        initial={"p/weight/w": [[1], [1]]},
        steps=[step({"p/rows/w": [1, 1], "p/grad/w": [[1], [2]]}, learning_rate=1)],
    )
    assert_values(run(built)[0], {"p/slot/w.accumulator": [0, 9], "p/weight/w": [1, 0.25]})


def test_clipping_comes_between_rescale_and_l2(run):
    built = case(
        "optimizer/order",
        optimizer=optimizer("sgd", rescale=0.5, clip_norm=1.0, clip_guard=True, l2=0.25),
        initial={"p/weight/w": [4, 8]},
        steps=[step({"p/grad/w": [6, 8]}, learning_rate=1)],
    )
    assert_values(run(built)[0], {"p/weight/w": [3 - 3 / 5.000001, 6 - 4 / 5.000001]})


def test_a_master_keeps_steps_too_small_for_its_weight(run):
    built = case(
        "optimizer/master",
        optimizer=optimizer("sgd"),
        initial={"p/weight/w": [1]},
        masters=True,
        steps=[step({"p/grad/w": [1]}, learning_rate=2**-10)] * 4,
    )
    first, *_, last = run(built, "bfloat16")
    assert first["p/master/w"].tolist() == [1 - 2**-10]
    assert first["p/weight/w"].tolist() == [1]
    assert last["p/weight/w"].tolist() == [1 - 2**-8]


def test_a_mesh_is_unsupported(run):
    built = case(
        "sharded/dense",
        nodes=[node("dense", units=2)],
        mesh={"data": 2},
        steps=[step({"dense/input/x": (2, 3)})],
    )
    with pytest.raises(Unsupported, match="sharding"):
        run(built)


def test_lazy_adam_does_not_decay_the_padding_row(run):
    rule = optimizer("adam", beta1=0.0, beta2=0.0, epsilon=1.0, weight_decay=0.5, lazy=True)
    given = {"embedding/input/indices": [0, 1], "embedding/upstream/y": [[1], [1]]}
    built = case(
        "embedding/lazy",
        nodes=[node("embedding", rows=3, units=1, padding_index=1, sparse=True)],
        initial={"embedding/weight/table": [[2], [4], [8]]},
        optimizer=rule,
        steps=[step(given, learning_rate=1)],
    )
    expected = {"embedding/output/y": [2, 4], "embedding/weight/table": [0.5, 4, 8]}
    assert_values(run(built)[0], expected)
