"""What is drawn: valid, repeatable, within the user's limits, and where bugs are."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

import backproof.explore
from backproof.explore.dice import Dice
from backproof.explore.drafts import Subject, draw
from backproof.explore.judging import Judge, Unfit
from backproof.explore.limits import Limits
from backproof.explore.options import SUBJECTS
from backproof.explore.subjects import subjects_of
from backproof.model.options import op_of
from backproof.results.run import Search
from backproof.system.errors import BackproofError


def drafts(kind, count, *where, dtype="float32"):
    (subject,) = subjects_of(Search(seed=0, cases=1, ops=(kind,), dtypes=(dtype,), where=where))
    return [draw(subject, Dice(kind, number)) for number in range(count)]


def test_the_explorer_names_no_op():
    source = "".join(p.read_text() for p in Path(backproof.explore.__file__).parent.glob("*.py"))
    assert not set(re.findall(r'"(\w+)"', source)) & set(SUBJECTS)


@pytest.mark.parametrize("kind", SUBJECTS)
def test_a_draft_is_built_again_from_its_choices(kind):
    for draft in drafts(kind, 10, dtype="bfloat16"):
        again = draft.with_values(draft.values)
        assert again.case.id == draft.case.id
        for one, other in zip(draft.case.steps, again.case.steps, strict=True):
            np.testing.assert_equal(one.tensors, other.tensors)


def test_a_seed_gives_these_cases_on_every_machine():
    digest = hashlib.sha256()
    for case in (draft.case for kind in ("lstm", "conv", "adam") for draft in drafts(kind, 10)):
        digest.update(case.id.encode())
        for tensors in (case.initial, *(step.tensors for step in case.steps)):
            for name in sorted(tensors):
                digest.update(np.nan_to_num(tensors[name]).astype("<f8").tobytes())
    assert digest.hexdigest()[:16] == "56b0700979ae6dff"


def test_sizes_reach_every_remainder_and_both_sides_of_a_power_of_two():
    widths = {draft.values["features"] for draft in drafts("rms_norm", 900, "axis=[-1]")}
    assert {width % 32 for width in widths} == set(range(32))
    assert {15, 16, 17, 31, 32, 33, 63, 64, 65} <= widths
    assert max(widths) > 256


def test_draws_have_graphs_steps_strides_and_hard_data():
    drawn = drafts("dense", 300)
    for name in ("before", "after", "steps", "layout", "frozen", "optimizer", "loss", "varying"):
        assert sum(name in draft.values for draft in drawn) >= 5, name
    assert {"large", "low", "ties", "zeros", "small"} <= {d.values.get("data") for d in drawn}
    assert any(draft.case.strides for draft in drawn)


def test_limits_pin_bound_and_equate_and_leave_the_data_hard():
    where = ("causal=true", "head_features=64", "heads=2,4", "queries=8..40:8", "keys=queries")
    drawn = drafts("attention", 60, *where, "before=none", "softcap=None")
    for draft in drawn:
        op, tensors = op_of(draft.case.nodes[0]), draft.case.steps[0].tensors
        _, queries, features = tensors["attention/input/query"].shape
        assert op.causal and op.softcap is None and op.heads in (2, 4)
        assert features == 64 * op.heads
        assert queries in (8, 16, 24, 32, 40)
        assert tensors["attention/input/key"].shape[1] == queries
    assert len({draft.values.get("data") for draft in drawn}) > 4


@pytest.mark.parametrize("text", ["kernel_size=[3,3]", " kernel_size = (3, 3) "])
def test_a_list_can_be_pinned(text):
    assert {draft.values["kernel_size"] for draft in drafts("conv", 10, text)} == {(3, 3)}


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        (["head=2"], "Did you mean heads"),
        (["heads"], "is none of NAME=VALUE"),
        (["heads<=4"], "is none of NAME=VALUE"),
        (["batch=9..2"], "allows no number"),
        (["batch=0"], "batch is 0"),
        (["batch=many"], "batch is many"),
        (["causal=maybe"], "causal"),
        (["bias=true", "bias.broadcast=-1"], "not a list of axes"),
        (["layout=diagonal"], "not one of null, transposed"),
        (["heads=3", "kv_heads=2"], "kv_heads must divide heads"),
        (["batch=1", "batch=2"], "outside the limits"),
    ],
)
def test_a_limit_that_cannot_hold_names_its_cause(where, cause):
    with pytest.raises(BackproofError, match=cause):
        drafts("attention", 1, *where)


@pytest.mark.parametrize(
    ("kind", "values", "reason"),
    [
        ("softmax", {"axes": (3, 1)}, Unfit.BLUNT),
        (
            "unary",
            {"function": "exp", "axes": (9,), "data": "high", "magnitude": 4},
            Unfit.UNSTABLE,
        ),
        (
            "cross_entropy",
            {"ignore_index": 0, "axes": (1,), "classes": 2, "data": "zeros"},
            Unfit.UNDEFINED,
        ),
        ("resize", {"size": (61,), "axes": (2,), "batch": 1, "channels": 1}, Unfit.UNDEFINED),
        ("attention", {"bias": True, "data": "masked"}, Unfit.UNDEFINED),
        ("unary", {"function": "abs", "axes": (9,), "data": "zeros"}, Unfit.UNDEFINED),
        ("activation", {"function": "leaky_relu", "axes": (9,), "data": "zeros"}, Unfit.UNDEFINED),
    ],
)
def test_a_draw_that_cannot_tell_right_from_wrong_is_refused(kind, values, reason):
    draft = draw(Subject(kind, "float16", Limits()), Dice(), values, plain=True)
    with pytest.raises(Unfit, match=reason):
        Judge(draft)
