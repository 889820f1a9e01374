"""What goldens cannot show of the activation and elementwise ops."""

import pytest

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.elementwise import Matmul
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.features import as_sent
from backproof.system.errors import InvalidCase, Unsupported
from backproof_gen import Draw, case, node, step

X = {"x": (2, 3)}


def built(op, inputs, **options):
    tensors = {f"{op}/input/{name}": data for name, data in inputs.items()}
    steps = [step(tensors | {f"{op}/upstream/y": Draw()})]
    return case("mine/one", nodes=[node(op, **options)], steps=steps)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("activation", X, {"function": "relu", "negative_slope": 0.2}, "only leaky_relu"),
        ("activation", X, {"function": "relu", "slope_at_zero": "right"}, "only leaky_relu"),
        ("activation", X, {"function": "gelu", "alpha": 2.0}, "only elu"),
        ("rnn", {"x": (2, 3, 4)}, {"units": 2, "activation": "gelu"}, "Invalid enum value"),
        ("softmax", X, {"axis": 2}, "no axis 2"),
        ("softmax", X, {"axis": -3}, "no axis -3"),
        ("softmax", {"x": (2, 0)}, {}, "cannot be empty"),
        ("glu", X, {"packed": "gate_first"}, "even last axis"),
        ("glu", X, {}, "other is missing"),
        ("glu", {"x": (2, 4), "other": (2, 2)}, {"packed": "gate_last"}, "nothing takes"),
        ("unary", X, {"function": "exp", "exponent": 3.0}, "only power"),
        ("unary", X, {"function": "exp", "slope_at_zero": "zero"}, "only abs"),
        ("unary", X, {"function": "power", "exponent": 0.0}, "gives a constant"),
        ("binary", X | {"other": (2,)}, {"function": "add"}, "cannot be broadcast"),
        ("binary", X, {"function": "add"}, "other is missing"),
        ("matmul", X | {"other": (2, 3)}, {}, "not matrices that can be multiplied"),
        ("matmul", X | {"other": (3,)}, {}, "not matrices that can be multiplied"),
        ("matmul", {"x": (2, 2, 3), "other": (3, 3, 2)}, {}, "leading axes"),
        ("reduce", X, {"function": "sum", "reduced_axes": (1, -1)}, "different axes"),
        ("reduce", X, {"function": "sum", "reduced_axes": (2,)}, "different axes"),
        ("reduce", X, {"function": "sum", "ties": "first"}, "only max"),
        ("reduce", {"x": (2, 0)}, {"function": "mean"}, "no mean over an empty axis"),
        ("slice", X, {"step": 0}, "cannot be 0"),
        ("slice", X, {"axis": 2}, "no axis 2"),
        ("slice", X, {"start": 3}, "takes none"),
        ("transpose", X, {"permutation": (1, 1)}, "once each"),
        ("transpose", X, {"permutation": (2, 0, 1)}, "needs 3 axes"),
    ],
)
def test_what_means_nothing_is_refused(op, inputs, options, message):
    with pytest.raises(InvalidCase, match=message):
        built(op, inputs, **options)


def test_a_backend_of_the_first_release_is_not_sent_a_later_activation():
    assert as_sent(built("dense", X, units=2, activation="tanh"), ())
    with pytest.raises(Unsupported, match=r"needs dense\.activation=silu"):
        as_sent(built("dense", X, units=2, activation="silu"), ())


class LastTermDropped(Matmul):
    def forward(self, inputs, weights, training):
        super().forward(inputs, weights, training)
        return {"y": self.fp.matmul(self.a[..., :-1], self.b[..., :-1, :])}


def test_bfloat16_alone_catches_one_dropped_term_among_4099(suite):
    golden = suite.load("elementwise/big-matmul")
    wrong = NumpyBackend()
    wrong.ops = {**wrong.ops, "matmul": LastTermDropped}
    found = (
        judge(golden, replay(b, golden.case, "bfloat16"), "bfloat16")
        for b in (NumpyBackend(), wrong)
    )
    assert [result.status for result in found] == ["pass", "fail"]
