"""What a result keeps of a wrong tensor: its axes, heat map, profiles and growth."""

import math

import numpy as np
import pytest

from backproof.interface.replay import Replay
from backproof.judge.comparison import judge
from backproof.judge.heat import HEAT_CELLS, heat_map, profiles
from backproof.model.axes import named_axes

Y = "lstm/output/y"


def judged(golden, *errors):
    """Each error is a step, a tensor, an index, and what is added there."""
    steps = {n: {k: v.copy() for k, v in step.items()} for n, step in golden.expected.items()}
    for step, tensor, index, added in errors:
        steps[step][tensor][index] += added
    return judge(golden, Replay(steps, len(golden.case.steps)), "float32").divergence


def test_the_profiles_single_out_the_last_time_step(suite):
    found = judged(suite.load("lstm/tail-batch"), (0, Y, np.s_[:, -1], 1))
    wrong = {axis.name: [ratio > 1 for ratio in axis.profile] for axis in found.axes}
    batch, time, units = found.shape
    assert list(wrong.values()) == [[True] * batch, [False] * (time - 1) + [True], [True] * units]
    assert list(wrong)[:2] == ["batch", "time"]
    heat = np.reshape(found.heat, [axis.blocks for axis in found.axes])
    assert (heat[:, -1] > 1).all() and not heat[:, :-1].any()


def test_growth_follows_the_first_wrong_tensor_and_names_the_worst(suite):
    bias = "lstm/grad/bias_l0"
    found = judged(suite.load("lstm/c0"), (0, Y, ..., 0.01), (1, bias, 0, math.nan))
    assert found.worst_tensors[:2] == (Y, bias)
    assert found.tensor_growth[:2] == [found.growth[0], (1, 0.0)]
    assert found.growth[1] == (1, None)


@pytest.mark.parametrize("shape", [(), (1,), (5000,), (49, 97), (3, 130, 7, 33), (2,) * 12])
def test_one_wrong_element_lands_in_the_block_that_the_counts_imply(shape):
    ratios = np.zeros(shape)
    index = tuple(size * 2 // 3 for size in shape)
    ratios[index] = 7
    heat, lines = heat_map(ratios), profiles(ratios)
    assert heat.size <= HEAT_CELLS and heat.sum() == 7

    def blocks(counts):
        return tuple(i // math.ceil(s / n) for i, s, n in zip(index, shape, counts, strict=True))

    assert heat[blocks(heat.shape)] == 7
    assert tuple(line.argmax() for line in lines) == blocks(map(len, lines))


@pytest.mark.parametrize(
    ("case", "tensor", "axes"),
    [
        ("lstm/basic", "lstm/grad/kernel_l0", [("input features", ""), ("gates * units", "ifco")]),
        ("dense/basic", "dense/dx/x", [("axis 0", ""), ("features", "")]),
        (
            "pool/max-resnet-channels-last",
            "pool/output/y",
            [("batch", ""), ("axis 1", ""), ("axis 2", ""), ("channels", "")],
        ),
    ],
)
def test_axes_have_the_names_of_the_declaration(suite, case, tensor, axes):
    golden = suite.load(case)
    assert named_axes(golden.case, tensor, golden.plans[0][tensor].shape) == axes


def test_every_tensor_of_the_suite_has_a_name_for_each_axis(goldens):
    for golden in goldens:
        shapes = {k: v.shape for step in golden.expected.values() for k, v in step.items()}
        for tensor, shape in shapes.items():
            axes = named_axes(golden.case, tensor, shape)
            assert len(axes) == len(shape) and ("...", "") not in axes
            if axes and axes[-1].gates:
                assert shape[-1] % len(axes[-1].gates) == 0
