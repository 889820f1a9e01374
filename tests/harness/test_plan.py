"""The plan names each step's tensors, and refuses a case that contradicts itself."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from backproof.model.placement import placement_tensors
from backproof.model.plan import plan
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import InvalidCase
from backproof_gen import case, node, optimizer, step

X = {"rnn/input/x": (2, 3, 4)}
MODEL = case(
    "mine/model",
    nodes=[node("rnn", units=5), node("dense", units=1, bias=False)],
    loss="mse",
    optimizer=optimizer("sgd", momentum=0.5),
    steps=[step(X, learning_rate=0.1), step(X, mode="infer", carry=True)],
)
RNN, DENSE = MODEL.nodes
TRAIN, INFER = MODEL.steps


def zeros(*shape):
    return np.zeros(shape, np.float32)


def given(name, value, to=TRAIN):
    return replace(to, tensors=to.tensors | {name: value})


def test_only_inner_tensors_and_slots_are_optional():
    train, infer = plan(MODEL)
    weights = ["rnn/{}/kernel_l0", "rnn/{}/recurrent_kernel_l0", "rnn/{}/bias_l0"]
    assert [name for name, tensor in train.items() if tensor.required] == [
        "dense/output/y",
        "loss",
        "dense/grad/kernel",
        "rnn/dx/x",
        *(name.format(role) for role in ("grad", "weight") for name in weights),
        "dense/weight/kernel",
    ]
    assert train["dense/dx/x"] == ((2, 3, 5), False)
    assert train["dense/slot/kernel.velocity"] == ((5, 1), False)
    assert list(infer) == ["rnn/output/y", "rnn/output/h_n", "dense/output/y", "loss"]


def test_an_uneven_split_fills_the_first_ranks():
    sharded = replace(MODEL, mesh={"a": 4}, placements={"dense/weight/kernel": ("a", None)})
    tensors = placement_tensors(sharded, TRAIN)
    assert tensors["dense/placement/kernel.mapping"].tolist() == [0, -1]
    assert tensors["dense/placement/kernel.shapes"].tolist() == [[2, 1], [2, 1], [1, 1], [0, 1]]


INVALID = {
    "an id is <family>/<name>": {"id": "mine/../up"},
    "no checked step": {"steps": (replace(TRAIN, checked=False),)},
    "it needs nodes": {"nodes": (), "optimizer": None},
    "the loss 'hinge'": {"loss": "hinge"},
    "used twice": {"nodes": (RNN, RNN)},
    "no earlier node outputs": {"nodes": (DENSE, RNN)},
    "'desne' is not declared": {"nodes": (RNN, Node("dense", "desne"))},
    "no gradient reaches node more": {"nodes": (RNN, replace(DENSE, name="more"), DENSE)},
    "nesterov needs momentum": {"optimizer": Optimizer("sgd", {"nesterov": True})},
    "clip_value of sgd is not finite": {"optimizer": Optimizer("sgd", {"clip_value": np.inf})},
    "_l0 is missing": {"initial": {"dense/weight/kernel": zeros(5, 1)}},
    "nothing takes the tensor dense/slot/kernel.m": {
        "initial": MODEL.initial | {"dense/slot/kernel.m": zeros(5, 1)}
    },
    "kernel has shape [1, 5], not [5, 1]": {
        "initial": MODEL.initial | {"dense/weight/kernel": zeros(1, 5)}
    },
    "step 0: a step has a learning rate if": {"steps": (replace(TRAIN, learning_rate=None),)},
    "step 1: a step has a learning rate if": {"steps": (TRAIN, replace(INFER, learning_rate=1))},
    "negative or not finite": {"steps": (replace(TRAIN, learning_rate=np.nan),)},
    "first step has no state": {"steps": (INFER,)},
    "both given and carried": {"steps": (TRAIN, given("rnn/input/h0", zeros(1, 2, 5), INFER))},
    "h_n changes shape": {
        "steps": (TRAIN, replace(INFER, tensors={"rnn/input/x": zeros(1, 3, 4)}))
    },
    "nothing takes the tensor dense/upstream/y": {
        "steps": (TRAIN, given("dense/upstream/y", zeros(2, 3, 1), INFER))
    },
    "needs 3 axes": {"steps": (given("rnn/input/x", zeros(2, 3)),)},
    "must hold integers": {"steps": (given("rnn/input/lengths", zeros(2)),)},
    "step 1: lengths must lie between 1 and 3": {
        "steps": tuple(given("rnn/input/lengths", np.array([1, last])) for last in (3, 4))
    },
    "exact names dense/output/z": {"exact": ("dense/output/z",)},
    "strides names rnn/input/z": {"strides": {"rnn/input/z": "offset"}},
    "float32 names": {"float32": ("dense/weight/kernel",)},
    "placements need a mesh": {"placements": {"dense/weight/kernel": ("a", None)}},
    "from 1 to 4096 ranks": {"mesh": {"a": 0}},
    "each at most once": {"mesh": {"a": 2}, "placements": {"dense/weight/kernel": ("a", "a")}},
}


@pytest.mark.parametrize("cause", INVALID)
def test_an_invalid_case_is_refused(cause):
    with pytest.raises(InvalidCase, match=f"invalid case 'mine/.*{re.escape(cause)}"):
        plan(replace(MODEL, **INVALID[cause]))
