"""`OpBackend`, with layers written as a backend's author would write them."""

import numpy as np
import pytest

from backproof import Case, Layer, Node, OpBackend, Step, Updater
from backproof.backends.numpy import NumpyBackend
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.options import with_defaults
from backproof.model.plan import plan


class Linear(Layer):
    def forward(self, inputs, weights, training):
        self.node.require(activation="linear", bias=False)
        self.x, self.kernel = inputs["x"].copy(), weights["kernel"]
        inputs["x"][...] = np.nan
        return {"y": self.x @ self.kernel}

    def backward(self, upstream):
        return {"x": upstream["y"] @ self.kernel.T, "kernel": self.x.T @ upstream["y"]}


class OneOp(OpBackend):
    ops = {"dense": Linear}


def outcome(backend, golden):
    return judge(golden, replay(backend, golden.case, "float32"), "float32", backend.scope)


@pytest.mark.parametrize(
    ("id", "reason"),
    [
        ("lstm/one-time-step", "no lstm op"),
        ("optimizer/momentum-inside", "no sgd optimizer"),
        ("model/dense-relu", "no softmax_cross_entropy loss"),
    ],
)
def test_what_is_not_in_the_tables_is_unsupported(suite, id, reason):
    result = outcome(OneOp(), suite.load(id))
    assert (result.status, result.message) == ("unsupported", reason)


@pytest.mark.parametrize(
    ("method", "answer", "said"),
    [
        ("forward", np.ones(1), "forward() of dense must return a mapping"),
        ("backward", (1, 2), "backward() of dense must return a mapping"),
        ("step", None, "step() of Slip must return a mapping"),
        ("step", {"params/weight/matrix": np.ones(1)}, "mapping of `weight` and any slots"),
    ],
)
def test_an_answer_of_the_wrong_type_is_explained(suite, method, answer, said):
    parent, id = (Updater, "optimizer/sgd") if method == "step" else (Linear, "dense/no-bias")
    slip = type("Slip", (parent,), {method: lambda *_: answer})
    backend = OpBackend()
    backend.ops, backend.optimizers = {"dense": slip}, {"sgd": slip}
    result = outcome(backend, suite.load(id))
    assert (result.status, said in result.message) == ("error", True), result.message


def test_one_op_without_a_backward_pass_is_enough_for_the_forward_scope(suite):
    class Dense(Layer):
        def forward(self, inputs, weights, training):
            self.node.require(activation={"linear", "relu"})
            z = inputs["x"] @ weights["kernel"] + weights["bias"]
            return {"y": np.maximum(z, 0) if self.node.options["activation"] == "relu" else z}

    class Inference(OpBackend):
        scope = "forward"
        ops = {"dense": Dense}

    assert outcome(Inference(), suite.load("model/dense-relu")).status == "pass"
    result = outcome(Inference(), suite.load("model/dense-rare-activations"))
    assert (result.status, result.message) == (
        "unsupported",
        "dense with activation='hard_sigmoid'",
    )


def test_an_output_that_fans_out_gets_the_sum_of_its_gradients():
    x, stem, left, right, d_stem, d_left, d_right = np.random.default_rng(0).normal(size=(7, 3, 3))
    options, source = {"units": 3, "bias": False}, {"x": "stem/output/y"}
    given = {"stem/upstream/y": d_stem, "left/upstream/y": d_left, "right/upstream/y": d_right}
    case = Case(
        id="model/fork",
        nodes=(
            Node("stem", "dense", options),
            Node("left", "dense", options, source),
            Node("right", "dense", options, source),
        ),
        initial={
            "stem/weight/kernel": stem,
            "left/weight/kernel": left,
            "right/weight/kernel": right,
        },
        steps=(Step(tensors={"stem/input/x": x, **given}),),
    )
    case = with_defaults(case)
    tensors = replay(OneOp(), case, "float64").steps[0]
    total = d_stem + d_left @ left.T + d_right @ right.T
    assert tensors.keys() == plan(case)[0].keys()
    np.testing.assert_allclose(tensors["stem/output/y"], x @ stem)
    np.testing.assert_allclose(tensors["right/output/y"], x @ stem @ right)
    np.testing.assert_allclose(tensors["right/dx/x"], d_right @ right.T)
    np.testing.assert_allclose(tensors["stem/grad/kernel"], x.T @ total)
    np.testing.assert_allclose(tensors["stem/dx/x"], total @ stem.T)


class Foreign:
    """Like a framework's tensor: it converts to an array without a copy, and has no `copy`."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class InWorkspace(Layer):
    """Answers from memory that the next call of any layer overwrites."""

    def __init__(self, layer, workspace, wrap):
        self.layer, self.workspace, self.wrap = layer, workspace, wrap

    def forward(self, inputs, weights, training):
        return self.place(self.layer.forward(inputs, weights, training))

    def backward(self, upstream):
        return self.place(self.layer.backward(upstream))

    def place(self, tensors):
        self.workspace[...] = np.nan
        placed = {}
        for row, (name, value) in zip(self.workspace, tensors.items(), strict=False):
            row[: value.size] = value.ravel()
            placed[name] = self.wrap(row[: value.size].reshape(value.shape))
        return placed


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize("id", ["model/gru-between-dense", "model/lstm-carry"])
def test_layers_may_share_one_workspace(suite, id, wrap):
    class Frugal(NumpyBackend):
        workspace = np.empty((16, 1000), np.float32)

        def make_layer(self, node, dtype):
            return InWorkspace(super().make_layer(node, dtype), self.workspace, wrap)

    result = outcome(Frugal(), suite.load(id))
    assert result.status == "pass", result.message


def test_a_loss_may_work_in_place(suite):
    class InPlace(NumpyBackend):
        def make_loss(self, kind, dtype):
            def mse(y, label):
                y -= label
                loss = np.mean(y * y)
                y *= 2 / y.size
                return loss, y

            return mse

    result = outcome(InPlace(), suite.load("model/gru-between-dense"))
    assert result.status == "pass", result.message


def test_an_optimizer_may_overwrite_its_gradients(suite):
    class Clearing(NumpyBackend):
        def make_updater(self, optimizer, state):
            updater = super().make_updater(optimizer, state)
            update = updater.step

            def step(gradients, learning_rate):
                state = update(gradients, learning_rate)
                for gradient in gradients.values():
                    gradient[...] = 0
                return state

            updater.step = step
            return updater

    result = outcome(Clearing(), suite.load("model/dense-relu"))
    assert result.status == "pass", result.message
