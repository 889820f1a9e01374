"""The diagnosis copes with any wrong tensor, and a fault of its own costs only that part."""

from dataclasses import replace

import numpy as np
import pytest

from backproof import BackproofError, load_backend
from backproof.diagnosis import evidence as evidence_module
from backproof.diagnosis import findings as findings_module
from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.diagnosis.naming import Naming
from backproof.interface.replay import replay
from backproof.judge.comparison import judge

FAILED = "the diagnosis failed"
CHANGES = {
    "plus one": lambda value: value + 1,
    "huge": lambda value: value * 1e300 + 1e300,
    "not a number": lambda value: value * np.nan,
    "shorter": lambda value: value.ravel()[1:],
    "another axis": lambda value: value[None],
}


def add(evidence, golden, done, name, change):
    step = next(number for number, tensors in done.steps.items() if name in tensors)
    wrong = np.asarray(change(done.steps[step][name].astype(np.float64)))
    done = replace(done, steps=done.steps | {step: done.steps[step] | {name: wrong}})
    evidence.add_failure(judge(golden, done, "float32"), golden, done)


def numpy_replay(case, dtype="float32"):
    return replay(load_backend("numpy"), case, dtype)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("id", ["sharded/gru-last", "model/lstm-softmax-adam", "optimizer/sgd"])
def test_any_tensor_may_be_wrong_in_any_way(suite, id):
    golden = suite.load(id)
    done = numpy_replay(golden.case)
    for name in {name for tensors in done.steps.values() for name in tensors}:
        for how, change in CHANGES.items():
            add(evidence := Evidence(suite), golden, done, name, change)
            (finding,), _ = diagnose(evidence, seconds=0)
            assert f"first in {name}" in finding.where, (name, how)
            assert FAILED not in repr(finding), (name, how)


def test_a_wrong_placement_gets_its_verdict_and_its_report(check, write):
    source = """
        from backproof.backends.numpy import NumpyBackend

        class Shifted(NumpyBackend):
            def run(self, case, dtype):
                for step in super().run(case, dtype):
                    yield {k: v + ("placement/kernel" in k) for k, v in step.items()}
    """
    done = check(f"{write('shifted.py', source)}:Shifted", "sharded/gru-last")
    assert done.returncode == 1
    assert done.report["findings"][0]["title"] == "the placement is wrong in gru"


@pytest.mark.filterwarnings("error")
def test_an_infinite_gradient_is_held_to_no_finite_difference(suite):
    golden, evidence = suite.load("gru/basic"), Evidence(suite)
    add(evidence, golden, numpy_replay(golden.case), "gru/dx/x", lambda value: value + np.inf)
    (finding,), _ = diagnose(evidence, numpy_replay, seconds=0)
    assert (finding.what, finding.who) == ("gru/dx/x holds NaN or infinity", "")


def two_failures(suite):
    evidence = Evidence(suite)
    for id, name in (("lstm/basic", "lstm/output/y"), ("gru/basic", "gru/dx/x")):
        golden = suite.load(id)
        add(evidence, golden, numpy_replay(golden.case), name, np.negative)
    return evidence


@pytest.mark.parametrize("part", ["where", "relation", "check_own_gradients"])
def test_a_fault_in_one_finding_is_said_there_and_spares_the_rest(suite, monkeypatch, part):
    sound, _ = diagnose(two_failures(suite), numpy_replay, seconds=0)
    real = getattr(findings_module, part)

    def faulty(failure, *more):
        return 1 / 0 if failure.subject == "gru" else real(failure, *more)

    monkeypatch.setattr(findings_module, part, faulty)
    (gru, lstm), _ = diagnose(two_failures(suite), numpy_replay, seconds=0)
    assert lstm == sound[1]
    assert (gru.title, gru.results) == (sound[0].title, sound[0].results)
    assert repr(gru).count("ZeroDivisionError") == 1


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Naming, "run"),
        (Conditions, "_separate"),
        (findings_module, "_group"),
        (evidence_module, "targets"),
    ],
)
def test_a_fault_in_a_shared_stage_loses_no_failure(suite, monkeypatch, owner, name):
    def faulty(*_):
        raise BackproofError("a golden went missing")

    monkeypatch.setattr(owner, name, faulty)
    findings, _ = diagnose(two_failures(suite), numpy_replay, seconds=0)
    assert sorted(case for f in findings for case, _ in f.results) == ["gru/basic", "lstm/basic"]
    assert all(FAILED in repr(f) and "a golden went missing" in repr(f) for f in findings)
