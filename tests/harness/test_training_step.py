"""Tied and frozen weights, accumulation and masters: what is refused, and who is sent what."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from backproof import load_backend
from backproof.backends.numpy import NumpyBackend
from backproof.exchange.requests import encode_request
from backproof.generate.authoring import case, node, optimizer, step
from backproof.generate.drawing import Draw
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.features import as_sent, features_of
from backproof.model.plan import plan
from backproof.system.errors import InvalidCase

PLANTED = Path(__file__).parents[3] / "shared/missed/planted.py"
NODES = [node("dense", "a", units=3), node("dense", "b", units=2)]
BATCH = {"a/input/x": (4, 2)}
UPDATE = step(BATCH, learning_rate=0.5)
A, B = ([f"{name}/weight/kernel", f"{name}/weight/bias"] for name in "ab")
TIED = {"b/weight/kernel": "a/weight/kernel.T"}


def model(**fields):
    usual = {"nodes": NODES, "loss": "mse", "optimizer": optimizer("sgd"), "steps": [UPDATE]}
    return case("test/step", **usual | fields)


USES = {
    "case.tied": model(tied=TIED),
    "case.frozen": model(frozen=A),
    "case.masters": model(masters=True),
    "step.accumulate": model(steps=[step(BATCH, accumulate=True), UPDATE]),
    "step.no_grad": model(steps=[step(BATCH, learning_rate=0.5, no_grad=A)]),
}
SPARSE = {
    "nodes": [node("embedding", "a", rows=2, units=3, sparse=True), NODES[1]],
    "steps": [step({"a/input/indices": [0, 1]}, learning_rate=0.5)],
}


@pytest.mark.parametrize("feature", USES)
def test_a_backend_is_sent_the_case_only_if_it_names_the_feature(feature):
    backend = NumpyBackend()
    assert features_of(USES[feature]) == {feature}
    backend.supported_features = tuple(USES.keys() - {feature})
    done = replay(backend, USES[feature], "float32")
    assert (done.status, done.message.partition(". ")[0]) == ("unsupported", f"needs {feature}")
    backend.supported_features = (feature,)
    assert replay(backend, USES[feature], "float32").status is None


def test_a_glob_that_names_an_options_value_keeps_the_option():
    rule = optimizer("adam", beta1=0.5, beta2=0.5, epsilon=0.5, step_count="weight")
    sent = as_sent(model(optimizer=rule), ("*.step_count=weight",))
    assert sent.optimizer.options["step_count"] == "weight"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tied": {"b/weight/kernel": "a/weight/kernel"}}, "has shape [2, 3], not [3, 2]"),
        ({"tied": {"a/weight/kernel": "b/weight/kernel.T"}}, "that node or an earlier one"),
        ({"tied": {"b/weight/kernel": "b/weight/kernel"}}, "that node or an earlier one"),
        ({"tied": {"b/weight/bias": "a/weight/bias.T"}}, "which is no matrix"),
        ({"tied": {"b/weight/gain": "a/weight/bias"}}, "nothing takes the tensor b/weight/gain"),
        ({"tied": TIED, "initial": {"b/weight/kernel": (3, 2)}}, "no values of its own"),
        ({"tied": TIED, "frozen": ["b/weight/kernel"]}, "frozen names b/weight/kernel"),
        ({"tied": {"b/weight/kernel": "a/weight/table.T"}, **SPARSE}, "sparse gradient of a"),
        ({"frozen": ["b/input/x"]}, "frozen names b/input/x"),
        ({"frozen": A + B}, "every weight is frozen"),
        (
            {"frozen": [*A, *B, "a/input/x"], "optimizer": None, "steps": [step(BATCH)]},
            "nothing needs a gradient",
        ),
        ({"steps": [step(BATCH, learning_rate=1, no_grad=["a/input/x"])]}, "no_grad names"),
        ({"steps": [step(BATCH, learning_rate=1, no_grad=A + B)]}, "nothing to update"),
        ({"steps": [step(BATCH, mode="infer", no_grad=A)]}, "no_grad needs a backward pass"),
        ({"steps": [step(BATCH, accumulate=True)]}, "as does the next"),
        ({"steps": [step(BATCH, accumulate=True), step(BATCH, mode="infer")]}, "as does the next"),
        ({"steps": [step(BATCH, accumulate=True, learning_rate=1), UPDATE]}, "a learning rate if"),
        ({"steps": [step(BATCH, accumulate=True, no_grad=A), UPDATE]}, "the next step's no_grad"),
    ],
)
def test_an_invalid_case_is_refused(fields, message):
    with pytest.raises(InvalidCase, match=re.escape(message)):
        model(**fields)


def test_nothing_is_asked_of_what_needs_no_gradient():
    (names,) = plan(model(frozen=[*A, "a/input/x"], optimizer=optimizer("sgd", momentum=0.5)))
    assert [name for name in names if name.startswith("a/")] == ["a/output/y", *A]
    assert "b/dx/x" not in names


def test_a_layer_is_told_which_gradients_it_may_leave_out():
    told = []

    class Sparing(NumpyBackend):
        def make_layer(self, node, dtype):
            layer = super().make_layer(node, dtype)
            right = layer.backward

            def backward(upstream):
                told.append((node.name, layer.frozen))
                return {k: v for k, v in right(upstream).items() if k not in layer.frozen}

            layer.backward = backward
            return layer

    seeded = BATCH | {"b/upstream/y": Draw()}
    steps = [step(seeded, no_grad=names) for names in (A, [])]
    one = case("test/step", nodes=NODES, frozen=["a/input/x"], steps=steps)
    done = replay(Sparing(), one, "float32")
    assert told == [("b", {"x"}), ("b", set()), ("a", {"x"})]
    assert [set(tensors) for tensors in done.steps.values()] == [set(p) for p in plan(one)]


def test_micro_batches_give_the_update_of_the_whole_batch():
    x, dy = np.arange(8.0).reshape(4, 2) / 8, np.arange(8.0).reshape(4, 2) - 3

    def rows(part, **fields):
        return step({"a/input/x": x[part], "b/upstream/y": dy[part]}, **fields)

    whole = model(loss=None, tied=TIED, steps=[rows(slice(4), learning_rate=1)])
    parts = [rows(slice(3), accumulate=True), rows(slice(3, 4), learning_rate=1)]
    split = replace(whole, steps=model(loss=None, tied=TIED, steps=parts).steps)
    expected = replay(NumpyBackend(), whole, "float64").steps[0]
    actual = replay(NumpyBackend(), split, "float64").steps[1]
    for name in ("a/grad/kernel", *whole.weights):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-12)


@pytest.mark.skipif(not PLANTED.exists(), reason="the planted bugs are not in this checkout")
def test_one_step_count_for_all_weights_is_caught(suite):
    backend = load_backend(f"{PLANTED}:AdamOneCounterForAll")
    for id, status in (("model/no-grad-adamw", "fail"), ("model/tied-embedding-adamw", "pass")):
        golden = suite.load(id)
        assert judge(golden, replay(backend, golden.case, "float32"), "float32").status == status


def requested(one):
    data = encode_request(one, "float32")
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return json.loads(header.pop("__metadata__")["backproof"])["spec"], header


def test_a_request_has_the_fields_only_if_they_are_set():
    plain, _ = requested(model())
    assert not {"tied", "frozen", "no_grad", "accumulate"} & {*plain, *plain["steps"][0]}
    spec, tensors = requested(model(tied=TIED))
    assert spec["tied"] == {"b/weight/kernel": {"weight": "a/weight/kernel", "transposed": True}}
    assert "initial/b/weight/kernel" not in tensors
