"""Where, what, who and when, for bugs that are planted on top of the NumPy backend."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import backproof
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.diagnosis.naming import Naming
from backproof.faults import FAULTS
from backproof.interface.replay import replay
from backproof.judge.comparison import judge


class Planted(backproof.Backend):
    """Changes the tensors whose names hold `part`, in the cases and steps that `when` picks."""

    def __init__(self, part, change, when=lambda case, number: True, base=None):
        self.part, self.change, self.when = part, change, when
        self.base = base or backproof.load_backend("numpy")

    def run(self, case, dtype):
        for number, tensors in enumerate(self.base.run(case, dtype)):
            hit = self.when(case, number)
            yield {k: self.change(v) if hit and self.part in k else v for k, v in tensors.items()}


@pytest.fixture(scope="module")
def gather(suite):
    def run(backend, *globs, dtype="float32"):
        evidence = Evidence(suite)
        for golden in map(suite.load, suite.select(globs)):
            done = replay(backend, golden.case, dtype)
            result = judge(golden, done, dtype)
            if result.blocks:
                evidence.add_failure(result, golden, done)
            else:
                evidence.passes.append(result)
        return evidence

    return run


@pytest.fixture(scope="module")
def findings(gather):
    def run(backend, *globs, seconds=np.inf, **options):
        evidence = gather(backend, *globs, **options)
        return diagnose(evidence, partial(replay, backend), seconds, search=False)[0]

    return run


def bump(*index):
    def change(value):
        value = value.copy()
        value[index] += np.linspace(0.3, 0.7, value[index].size).reshape(value[index].shape)
        return value

    return change


@pytest.mark.parametrize(
    ("case", "part", "index", "said"),
    [
        (
            "lstm/basic",
            "grad/bias",
            [slice(2, 4)],
            "backward pass, first in lstm/grad/bias_l0; only in the block of gate f",
        ),
        ("gru/basic", "grad/kernel", [..., slice(4, 6)], "only in the block of gate h"),
        ("lstm/basic", "output/y", [slice(None), slice(1, None)], "only at time steps from 1 on"),
        ("lstm/equal-sizes-timemajor", "dx/x", [slice(2)], "only at time steps up to 1"),
        ("lstm/h0", "output/y", [slice(1, None)], "only in samples after the first"),
        (
            "lstm/equal-sizes-timemajor",
            "dx/x",
            [slice(None), slice(1, None)],
            "only in samples after",
        ),
        (
            "optimizer/sgd",
            "weight/vector",
            [slice(64, None)],
            "past a multiple of 16, from element 64",
        ),
    ],
)
def test_where(findings, case, part, index, said):
    (finding,) = findings(Planted(part, bump(*index)), case)
    assert said in finding.where
    assert finding.faults == ()


@pytest.mark.parametrize(("size", "said"), [(1.5e-5, True), (1e-3, False)])
def test_a_small_miss_points_to_rounding(findings, size, said):
    def jitter(value):
        return value + size * abs(value).max() * np.cos(np.arange(value.size)).reshape(value.shape)

    (finding,) = findings(Planted("output/y", jitter), "dense/basic")
    assert ("rounding" in finding.what) == said


def test_a_bug_in_all_but_the_default_choice(findings):
    def unusual(case, number):
        return case.nodes[0].options["activation"] != "linear"

    (finding,) = findings(Planted("output/y", bump(...), unusual), "dense")
    assert finding.when.startswith("only with activation other than linear")


def test_an_error_everywhere_has_no_pattern_and_a_late_one_names_its_step(findings):
    (finding,) = findings(Planted("dx/x", bump(...), lambda case, number: number), "lstm/h0")
    assert finding.where == "the backward pass, first in lstm/dx/x; from the second step on"
    assert finding.what == ""


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda x: x * 0, "is zero"),
        (lambda x: -x, "is negated"),
        (lambda x: x * 0.25, "is scaled by 0.25"),
        (lambda x: x * 1.001, "is scaled by 1.001"),
        (lambda x: x.T, "is transposed"),
        (lambda x: x.T.reshape(x.shape), "is transposed"),
        (lambda x: x * np.nan, "holds NaN or infinity"),
    ],
)
def test_plain_relations(findings, change, said):
    (finding,) = findings(Planted("grad/kernel", change), "lstm/basic")
    assert (finding.what, finding.faults) == (f"lstm/grad/kernel_l0 {said}", ())


@pytest.mark.parametrize(("factor", "said"), [(0, "is not updated"), (3, "moves 3 times as far")])
def test_relations_of_an_update(findings, suite, factor, said):
    start = suite.load("optimizer/sgd").case.weights["params/weight/matrix"]
    backend = Planted("weight/matrix", lambda w: start + factor * (w - start))
    assert said in findings(backend, "optimizer/sgd")[0].what


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", ["lstm/basic", "lstm/carry-train", "model/lstm-softmax-adam"])
def test_a_wrong_gradient_disagrees_with_the_backends_own_forward_pass(findings, case, dtype):
    late = lambda case, number: number == min(1, len(case.steps) - 1)  # noqa: E731
    (finding,) = findings(Planted("lstm/grad/kernel", lambda g: 1.5 * g, late), case, dtype=dtype)
    assert "backend disagrees with a finite difference" in finding.who


def test_an_error_below_the_differences_own_is_not_blamed(findings):
    (finding,) = findings(Planted("grad/kernel", lambda g: 1.0001 * g), "dense/basic")
    assert "too coarse" in finding.who


def test_only_gradients_are_held_to_a_finite_difference(findings):
    assert findings(Planted("output/y", bump(...)), "lstm/basic")[0].who == ""
    assert findings(Planted("dx", bump(...)), "lstm/basic", dtype="float16")[0].who == ""


def test_one_bug_is_one_finding_with_its_conditions_and_its_smallest_case(findings):
    def when(case, number):
        node = case.nodes[0]
        return node.options["direction"] == "reverse" and "lengths" in case.steps[0].inputs(
            node.name
        )

    planted = Planted("rnn/dx/x", bump(...), when, Planted("lstm/dx/x", bump(...), when))
    (finding,) = findings(planted, "rnn", "lstm", seconds=0)
    assert finding.when == "only with direction=reverse and lengths (all such cases fail)"
    assert {case.split("/")[0] for case, _ in finding.results} == {"rnn", "lstm"}
    assert finding.results[0][0].startswith("rnn/reverse-")


def test_different_bugs_in_two_cells_are_two_findings(findings):
    backend = Planted("lstm/grad", lambda g: 2 * g, base=Planted("gru/dx", lambda g: -g))
    found = findings(backend, "lstm/state-d*", "gru/state-d*", seconds=0)
    assert [finding.what.split(" ", 1)[1] for finding in found] == ["is scaled by 2", "is negated"]


def test_a_factor_that_varies_is_not_given_as_a_constant(findings):
    backend = Planted("dx/x", lambda g: g / len(g))
    (finding,) = findings(backend, "lstm/basic", "lstm/h0", seconds=0)
    assert finding.what.endswith("scaled by 0.5 (in the smallest case; the number varies)")


def test_errors_are_grouped_and_have_conditions_too(findings):
    def refuse(value):
        raise IndexError(f"no element {value.size}")

    backend = Planted("output", refuse, lambda case, _: not case.nodes[0].options["biases"])
    (finding,) = findings(backend, "gru")
    assert finding.title.startswith("error: IndexError: no element")
    assert finding.when == "only with biases=0 (all such cases fail)"


def test_two_bugs_get_their_own_names(gather):
    class Both(backproof.Backend):
        def run(self, case, dtype):
            id = "lstm-final-cell-grad-dropped" if case.nodes else "adadelta-learning-rate-ignored"
            return FAULTS[id].backend().run(case, dtype)

    found, names = diagnose(gather(Both(), "lstm/state-*", "optimizer/adadelta*"), seconds=np.inf)
    assert len(found) == 2
    assert all(finding.hint == FAULTS[finding.title].hint for finding in found)
    assert names["lstm/state-dc", "float32"] == "lstm-final-cell-grad-dropped"
    assert names["optimizer/adadelta", "float32"] == "adadelta-learning-rate-ignored"


def test_a_fault_with_another_on_top_is_not_named(findings):
    base = FAULTS["lstm-final-cell-grad-dropped"].backend()
    found = findings(Planted("grad/bias", lambda g: 1.01 * g, base=base), "lstm/state-*")
    assert [finding.faults for finding in found] == [()]


def test_faults_that_fit_equally_are_listed_unless_a_passing_case_decides(gather):
    from dataclasses import replace

    real = FAULTS["adadelta-learning-rate-ignored"]
    narrow = replace(real, id="narrow", applies=lambda case: case.id == "optimizer/adadelta")

    class Narrow(backproof.Backend):
        def run(self, case, dtype):
            backend = real.backend() if narrow.applies(case) else backproof.load_backend("numpy")
            return backend.run(case, dtype)

    for glob, ids in (("adadelta", [real.id, "narrow"]), ("adadelta*", ["narrow"])):
        (cause,), _ = Naming(gather(Narrow(), f"optimizer/{glob}"), [real, narrow], np.inf).run()
        assert [fault.id for fault in cause.faults] == ids


FAULTY = """
    from backproof import Backend
    from backproof.faults import FAULTS

    class Unknown(Backend):
        def run(self, case, dtype):
            return FAULTS["lstm-final-cell-grad-dropped"].backend().run(case, dtype)
"""


@pytest.mark.slow
def test_every_report_has_the_diagnosis(check, write, tmp_path):
    write("unknown.py", FAULTY)
    files = ["--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]
    done = check("unknown.py:Unknown", "lstm/st*", *files)
    failed = [result for result in done.report["results"] if result["status"] == "fail"]
    assert len(failed) > 10
    assert {result["diagnosis"] for result in failed} == {"lstm-final-cell-grad-dropped"}
    assert (done.stdout.count("FINDING"), done.stdout.count("rerun:")) == (1, 1)
    for text in (done.stdout, *((tmp_path / name).read_text() for name in files[1::2])):
        assert "lstm-final-cell-grad-dropped" in text
        assert "finite difference" in text
    assert check("unknown.py:Unknown", "lstm/st*", "-v").stdout.count("rerun:") == len(failed)


def test_a_passing_run_does_not_even_import_the_catalogue():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "backproof",
        "check",
        "numpy",
        "lstm/basic",
    ]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "backproof.judge.comparison" in imported
    assert "backproof.faults" not in imported
