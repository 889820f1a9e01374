"""A backend whose recurrent layers take `x`, give `y` and show no state, as nntrainer's do."""

import pytest

from backproof import Layer, OpBackend, Unsupported
from backproof.backends.numpy import NumpyBackend
from backproof.faults import CATALOGUE
from backproof.interface.replay import replay
from backproof.judge.comparison import judge

CELLS = ("rnn", "lstm", "gru")
# These drop the gradient of a final state, which such a backend is never given.
NEED_A_STATE = {"rnn-final-state-grad-dropped", "lstm-final-cell-grad-dropped"}


class Opaque(Layer):
    def __init__(self, inner, inputs):
        self.inner, self.inputs = inner, inputs

    def forward(self, inputs, weights, training):
        if inputs.keys() - self.inputs:
            raise Unsupported("it takes no such input")
        return {"y": self.inner.forward(inputs, weights, training)["y"]}

    def backward(self, upstream):
        if upstream.keys() != {"y"}:
            raise Unsupported("only y takes a gradient")
        return self.inner.backward(upstream)


class Masking(OpBackend):
    """Has the layers of `inner`, and hides their states."""

    inputs = {"x", "lengths"}

    def __init__(self, inner):
        self.inner = inner

    def make_layer(self, node, dtype):
        if node.op not in (*CELLS, "dense"):
            raise Unsupported(f"no {node.op}")
        return Opaque(self.inner.make_layer(node, dtype), self.inputs)


class Plain(Masking):
    """Has no lengths either, and only the options that nntrainer has."""

    inputs = {"x"}

    def make_layer(self, node, dtype):
        if node.op in CELLS:
            node.require(
                layers=1,
                time_major=False,
                direction={"forward", "bidirectional"} if node.op == "lstm" else "forward",
                activation={"tanh", "sigmoid", "relu", "linear"},
            )
        return super().make_layer(node, dtype)


def result(backend, golden):
    return judge(golden, replay(backend, golden.case, "float32"), "float32")


@pytest.fixture(scope="module")
def y_only(suite):
    return [suite.load(id) for id in suite.select([f"{op}/y-only-*" for op in CELLS])]


@pytest.fixture(scope="module", params=[Plain, Masking])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def passed(kind, y_only):
    statuses = [result(kind(NumpyBackend()), golden).status for golden in y_only]
    assert set(statuses) == ({"pass", "unsupported"} if kind is Plain else {"pass"})
    return [golden for golden, status in zip(y_only, statuses, strict=True) if status == "pass"]


@pytest.mark.parametrize("op", CELLS)
def test_it_passes_twenty_cases_of_each_cell(passed, op):
    assert sum(golden.case.id.startswith(op) for golden in passed) >= 20


@pytest.mark.parametrize("op", CELLS)
def test_each_fault_shows_in_what_it_yields(kind, passed, op):
    goldens = [golden for golden in passed if golden.case.id.startswith(op)]
    caught, missed = set(), set()
    for fault in (fault for fault in CATALOGUE if "float32" in fault.dtypes):
        if reached := [golden for golden in goldens if fault.applies(golden.case)]:
            shows = any(result(kind(fault.backend()), one).status == "fail" for one in reached)
            (caught if shows else missed).add(fault.id)
    assert missed == {id for id in NEED_A_STATE if id.startswith(("rnn", op))}
    assert {"rnn-dh-carry-accumulated", "rnn-state-kept-at-inference"} <= caught
    assert ("rnn-reverse-ignores-lengths" in caught) == (kind is Masking)


def test_a_state_that_is_yielded_is_still_compared(suite):
    class WrongState(NumpyBackend):
        def run(self, case, dtype):
            for tensors in super().run(case, dtype):
                yield tensors | {"lstm/output/c_n": tensors["lstm/output/h_n"]}

    golden = suite.load("lstm/y-only-three-time-steps")
    assert result(NumpyBackend(), golden).status == "pass"
    assert "lstm/output/c_n" in result(WrongState(), golden).message
