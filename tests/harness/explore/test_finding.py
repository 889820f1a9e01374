"""A search finds, confirms, shrinks and groups."""

from dataclasses import replace

import numpy as np
import pytest

from backproof import load_backend
from backproof.backends.numpy import NumpyBackend
from backproof.explore.dice import Dice
from backproof.explore.drafts import Subject, draw
from backproof.explore.judging import Judge, Unfit, is_chaotic, whole_golden
from backproof.explore.limits import Limits
from backproof.explore.shrinking import boundaries, shrink
from backproof.interface.replay import replay
from backproof.judge.targets import targets
from backproof.tensors.dtypes import DTYPES

FORGETFUL = {"beta1": 0.9, "beta2": 0.0, "epsilon": 1e-8, "lazy": True, "steps": 2}


def test_the_reference_passes_every_op_in_every_dtype(search):
    report = search("numpy", cases=208, dtypes=DTYPES)
    assert [result.status for result in report.results] == ["pass"] * 208
    assert len({(result.family, result.dtype) for result in report.results}) == 208
    assert report.search.redrawn[Unfit.BLUNT] > 0


def test_a_bug_at_one_remainder_is_shrunk_and_its_boundary_told(search):
    (finding,) = search("Remainder", "dense", cases=400).findings
    assert "shrunk to units=1, bias=false, axes=[], features=23, inference=all;" in finding.when
    assert "passes at features=22, 24, 25 and 31, and fails at 23, 55 and 87" in finding.when
    assert "1.5" in finding.what


def test_two_bugs_with_one_symptom_are_two_findings(search):
    report = search("TwoBugs", "softmax", cases=120)
    needs = sorted(finding.when.splitlines()[0] for finding in report.findings)
    assert needs == ["needs layout=transposed", "needs log=true and steps=3"]
    assert sum(len(finding.results) for finding in report.findings) == len(report.failures)
    assert len(report.results) == 120


def test_a_bug_that_needs_hard_data_keeps_it(search):
    report = search("Overflowing", "softmax")
    assert report.findings
    assert all("data=" in finding.when for finding in report.findings)


def test_a_neighbour_that_is_wrong_is_shown_alone(search):
    (finding,) = search("Neighbour", "add", cases=200).findings
    assert finding.results[0][0].startswith("glu/")
    assert "before" not in finding.when and "after" not in finding.when


@pytest.mark.parametrize(
    ("times", "outcome"), [(0.9, "pass"), (1.2, Unfit.UNCONFIRMED), (9, "fail")]
)
def test_a_failure_must_stand_up_to_fresh_noise(times, outcome):
    values = {"units": 5, "axes": (7,), "features": 9}
    draft = draw(Subject("dense", "float32", Limits()), Dice(), values, plain=True)
    done = replay(NumpyBackend(), draft.case, "float32")
    target = next(targets(whole_golden(Judge(draft).verdict(done)), "float32"))
    worst = np.unravel_index(abs(target.expected).argmax(), target.expected.shape)
    done.steps[0][target.name][worst] += times * target.tolerances()[worst]
    try:
        assert Judge(draft).verdict(done).result.status == outcome
    except Unfit as unfit:
        assert str(unfit) == outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "kind", "values"),
    [
        ("jax", "sgd", {"weight_decay": 2.0, "learning_rate": 0.5, "rescale": 2.0**-10}),
        ("jax", "adafactor", {"epsilon": 1e-8, "initial_step": 17583}),
        ("torch", "adam", FORGETFUL | {"data": "small", "magnitude": 3, "data_in": "steps"}),
    ],
)
def test_cancellation_in_a_right_optimizer_is_no_failure(backend, kind, values):
    """They subtract a rounded decay, round a rate near 1, and move an average by a difference."""
    draft = draw(Subject(kind, "float32", Limits()), Dice(), values | {"axes": (9,)}, plain=True)
    done = replay(load_backend(backend), draft.case, "float32")
    assert Judge(draft).verdict(done).result.status == "pass"


def test_a_slight_error_among_subnormal_numbers_is_not_confirmed():
    values = {"axes": (9,), "data": "small", "magnitude": 8, "data_of": "add/upstream/y"}
    draft = draw(Subject("add", "float16", Limits()), Dice(), values, plain=True)
    done = replay(NumpyBackend(), draft.case, "float16")
    done.steps[0]["add/dx/x"][0] += 20 * 2.0**-24
    with pytest.raises(Unfit, match=Unfit.UNCONFIRMED):
        Judge(draft).verdict(done)


def test_a_case_is_chaotic_if_its_scales_understate_how_it_magnifies_errors():
    values = {"units": 3, "batch": 2, "time": 5, "features": 2}
    draft = draw(Subject("rnn", "float64", Limits()), Dice(), values, plain=True)
    golden = Judge(draft).verdict(replay(NumpyBackend(), draft.case, "float64")).golden
    understated = {0: {name: scale / 100 for name, scale in golden.scales[0].items()}}
    assert not is_chaotic(golden)
    assert is_chaotic(replace(golden, scales=understated))


@pytest.mark.parametrize("reasons", ["told", "untold"])
def test_draws_are_fitted_to_a_kernel_with_limits_and_stay_hard(search, reasons):
    report = search("Flash", "attention", cases=120, options={"reasons": reasons})
    assert sum(result.compared for result in report.results) >= 110
    assert all("data=" in finding.when for finding in report.findings)
    needs, *_, shrunk = report.findings[0].when.splitlines()
    assert "causal" not in needs
    assert "causal=true, head_features=64" in shrunk


def test_a_pinned_option_that_needs_another_survives_a_refusal(search):
    report = search("Declining", "sgd", cases=4, where=("nesterov=true",))
    assert {result.status for result in report.results} == {"unsupported"}


def test_later_draws_are_declined_less(search):
    early, all_ = (
        search("Flash", "attention", cases=cases, where=("data=none",)).search.redrawn["declined"]
        for cases in (80, 160)
    )
    assert all_ - early < 0.7 * early


@pytest.mark.parametrize(
    ("start", "fails", "smallest"),
    [
        ({"a": 500, "b": 7}, lambda v: v["a"] > 256, {"a": 257, "b": 1}),
        ({"a": 131, "b": 7}, lambda v: v["a"] % 8 == 3 and v["a"] > 64, {"a": 67, "b": 1}),
        ({"a": 90, "b": 90}, lambda v: v["a"] == v["b"] > 9, {"a": 10, "b": 10}),
        ({"a": 60, "b": 20}, lambda v: v["a"] == 3 * v["b"], {"a": 3, "b": 1}),
        ({"a": (9, 40, 3), "b": 2}, lambda v: 40 in v["a"], {"a": (40,), "b": 1}),
    ],
)
def test_shrinking_keeps_only_what_matters(start, fails, smallest):
    def valid(values):
        return values.keys() == start.keys() and 0 not in values.values() and fails(values)

    assert shrink(start, valid) == smallest


def test_a_threshold_is_told_by_its_two_sides():
    assert boundaries({"a": 257, "b": 1}, ["a", "b"], lambda values: values["a"] > 256) == [
        "passes at a=256, and fails at 257, 258, 259 and 265"
    ]
