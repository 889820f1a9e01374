"""The published conversions, against orders and offsets written out by hand."""

import numpy as np
import pytest

from backproof import layouts
from backproof.tensors.names import select
from backproof_gen import case, node, step


def drawn(op, **options):
    built = case(
        "a/b", nodes=[node(op, units=2, **options)], steps=[step({f"{op}/input/x": (1, 1, 3)})]
    )
    return built.nodes[0], select(built.weights, op, "weight")


@pytest.mark.parametrize(
    ("op", "framework", "columns"),
    [
        ("lstm", "torch", [0, 1, 2, 3, 4, 5, 6, 7]),
        ("lstm", "onnx", [0, 1, 6, 7, 2, 3, 4, 5]),
        ("gru", "cudnn", [2, 3, 0, 1, 4, 5]),
        ("gru", "onnx", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_gate_orders(op, framework, columns):
    one, weights = drawn(op)
    (sweep,) = layouts.to_sweeps(one, weights, framework)
    assert np.array_equal(sweep.weight_ih, weights["kernel_l0"].T[columns])
    assert np.array_equal(sweep.bias_ih, weights["bias_l0"][columns])
    assert not sweep.bias_hh.any()


@pytest.mark.parametrize("biases", [0, 1, 2])
def test_a_flat_buffer_holds_matrices_then_biases_and_unpacks_again(biases):
    one, weights = drawn("gru", layers=2, direction="bidirectional", biases=biases)
    sweeps = layouts.to_sweeps(one, weights, "cudnn")
    flat = layouts.pack(sweeps)
    matrices = 2 * (18 + 12) + 2 * (24 + 12)
    assert flat.shape == (matrices + 8 * 6,)
    assert np.array_equal(flat[30:48], sweeps[1].weight_ih.ravel())
    assert np.array_equal(flat[matrices + 6 : matrices + 12], sweeps[0].bias_hh)
    back = layouts.from_sweeps(one, layouts.unpack(flat, sweeps), "cudnn")
    assert back.keys() == weights.keys()
    assert all(np.array_equal(back[name], weights[name]) for name in weights)


def test_mistakes_are_named():
    one, weights = drawn("rnn")
    with pytest.raises(ValueError, match="unknown framework"):
        layouts.to_sweeps(one, weights, "caffe")
    with pytest.raises(ValueError, match=r"need \[14\]"):
        layouts.unpack(np.zeros(15), layouts.to_sweeps(one, weights, "torch"))
    with pytest.raises(ValueError, match="not an order"):
        layouts.reorder_gates(np.zeros(8), "ifco", "ifgo")
