"""Drawn data never changes, and belongs to one tensor of one step of one case."""

import ml_dtypes
import numpy as np

from backproof.generate.drawing import draw, seed_of
from backproof_gen import Draw, case, node, step

X, H0 = "lstm/input/x", "lstm/input/h0"


def lstm(id, *steps):
    return case(id, nodes=[node("lstm", units=3)], steps=[step(given) for given in steps])


def test_the_values_are_pinned():
    """If these change, every golden is stale."""
    assert seed_of("a/b", 0, "dense/input/x") == 6898012534641526189
    values = draw(Draw(), (3,), 1).tolist()
    assert values == [0.5118216276168823, -0.9504637122154236, -0.14415961503982544]
    x = lstm("lstm/basic", {X: (1, 1, 2)}).steps[0].tensors[X]
    assert abs(x).ravel().tolist() == [0.5054401755332947, 0.9124360680580139]


def test_no_two_cases_steps_or_tensors_share_values():
    given = {X: (1, 2, 3), H0: Draw(), "lstm/input/c0": Draw()}
    cases = [lstm(id, given, given) for id in ("mine/a", "mine/b")]
    groups = [group for c in cases for group in (c.initial, *(s.tensors for s in c.steps))]
    firsts = [float(value.flat[0]) for group in groups for value in group.values()]
    assert len(set(map(abs, firsts))) == len(firsts) == 18


def test_adding_a_tensor_or_a_step_changes_no_other():
    plain = lstm("mine/a", {X: (1, 2, 3)})
    more = lstm("mine/a", {H0: (1, 1, 3), X: (1, 2, 3)}, {X: (1, 2, 3)})
    np.testing.assert_equal(more.steps[0].tensors[X], plain.steps[0].tensors[X])
    np.testing.assert_equal(more.initial, plain.initial)


def test_each_kind_keeps_its_promise():
    def drawn(**wish):
        return draw(Draw(**wish), (40, 3), 7)

    signed = drawn(low=2, high=3)
    assert set(np.trunc(signed).flat) == {-2, 2}
    np.testing.assert_equal(drawn(low=2, high=3, kind="positive"), abs(signed))
    assert set(drawn(low=1, high=4, kind="integer").flat) == {1, 2, 3}
    assert sorted(drawn(kind="mask").flat) == [0] * 40 + [1] * 80
    assert np.sort(drawn(kind="one_hot")).tolist() == [[0, 0, 1]] * 40


def test_eight_bits_are_exact_in_both_16_bit_types():
    values = draw(Draw(low=0.125, bits=8), (200,), 3)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        np.testing.assert_equal(values.astype(dtype).astype(np.float32), values)
