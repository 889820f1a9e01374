"""A verdict says how much ran, and `--coverage` says what that leaves open."""

import subprocess
import sys

import pytest

from backproof.faults import FAULTS
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.ops import OPS
from backproof.reports.json_report import read_report
from backproof.reports.wording import conclusion
from backproof.results.case import Result
from backproof.results.merging import merge
from backproof.results.run import Report

BACKEND = """
    import backproof
    from backproof.backends.numpy import NumpyBackend

    class Causal(NumpyBackend):
        dtypes, supported_features, losses, optimizers = ("float32",), (), {}, {}
        ops = {name: NumpyBackend.ops[name] for name in ("attention", "layer_norm")}

        def __init__(self, full=""):
            self.causal = {True, not full}

        def make_layer(self, node, dtype):
            if node.op == "layer_norm":
                raise backproof.Unsupported("not <b>yet</b>")
            if node.op == "attention":
                node.require(causal=self.causal)
            return super().make_layer(node, dtype)
"""


def verdict(*results, **fields):
    made = [
        Result(f"a/{number}", dtype, status, uses=tuple(uses.split()))
        for number, (uses, status, dtype) in enumerate((*r, "float32")[:3] for r in results)
    ]
    report = Report(**{"backend": "b", "scope": "training", "edition": 3, **fields}, results=made)
    return conclusion(report).partition("; ")[2]


def test_the_verdict_counts_the_cases_of_the_backends_own_ops():
    ran, declined = ("attention", "pass"), ("attention", "unsupported")
    assert verdict(ran) == ""
    assert verdict(ran, ("attention rope", "unsupported")) == "ran 1 of the 1 case for its 1 op"
    losses = [("cross_entropy", "unsupported"), ("attention mse sgd", "unsupported")]
    assert verdict(ran, *[declined] * 12, *losses, (*declined, "bfloat16")) == (
        "ran 1 of the 13 cases for its 1 op (attention 1/13); "
        "ran no loss, no optimizer, no bfloat16"
    )
    assert "(rope 0/1)" in verdict(ran, ("rope", "unsupported"), ops=("rope",))
    assert "for 1 of its ops" in verdict(ran, declined, ops=("rope",))
    forward = verdict(("dense mse sgd", "pass"), ("sgd", "unsupported"), scope="forward")
    assert forward.startswith("ran 1 of the 1 case for its 1 op; only the forward")


def test_the_verdict_stays_short_with_every_op():
    text = verdict(*((op, status) for op in OPS for status in ("pass", "unsupported")))
    assert text.endswith(f"and {len(OPS) - 5} more with gaps)")
    assert len(text) < 200


def test_coverage_is_true_and_reaches_every_report(check, write, copy_goldens, suite, tmp_path):
    write("mine.py", BACKEND)
    folder = copy_goldens("attention", "layer_norm/basic", "dense/basic", "dense/tanh")
    arguments = ["mine.py:Causal", "--goldens", folder]
    done = check(*arguments, "--coverage", "--markdown=r.md", "--html=r.html")
    report = read_report(tmp_path / "report.json")
    coverage, ran = report.coverage, [r.case for r in report.results if r.compared]
    assert done.returncode == 0
    assert done.report["ran"]["layer_norm"] == {"ran": 0, "of": 1}
    assert done.report["ran"]["attention"]["ran"] == len(ran)
    assert (coverage.next_op.reason, coverage.next_op.alone) == ("dense", 2)
    for text in done.stdout, *((tmp_path / name).read_text() for name in ("r.md", "r.html")):
        assert "(layer_norm 0/1, attention " in text
        assert "in its ops: attention with causal=False" in text
        assert "attention-values-cut-to-query-width" in text
    assert "<b>yet" not in (tmp_path / "r.html").read_text()
    assert merge([report])[0].coverage == coverage

    def catches(id, fault):
        golden = suite.load(id)
        done = fault.applies(golden.case) and replay(fault.backend(), golden.case, "float32")
        return done and judge(golden, done, "float32").status == "fail"

    uncaught = {fault.id: fault for fault in coverage.uncaught if not fault.large}
    for fault in (f for f in FAULTS.values() if f.id.startswith("attention-")):
        if "float32" in fault.dtypes:
            assert any(catches(id, fault) for id in ran) == (fault.id not in uncaught), fault.id
    witnessed = [fault for fault in uncaught.values() if fault.caught_by]
    assert witnessed
    assert all(catches(fault.caught_by, FAULTS[fault.id]) for fault in witnessed)

    best = max(coverage.obstacles, key=lambda obstacle: obstacle.alone)
    assert check(*arguments, "--option=full=1").report["summary"]["pass"] == len(ran) + best.alone

    narrow = check(*arguments, ran[0], "--coverage").report["coverage"]
    assert uncaught.keys() <= {fault["id"] for fault in narrow["uncaught"]}


@pytest.mark.parametrize("flag", ["--shard=1/2", "--against=numpy"])
def test_coverage_is_of_a_whole_run_on_goldens(check, flag):
    done = check("--coverage", flag)
    assert (done.returncode, "--coverage" in done.stderr) == (2, True)


def test_pytest_says_how_much_ran(write, tmp_path):
    write("mine.py", BACKEND)
    cases = ("attention/causal-low-scores", "attention/large-scores", "layer_norm/basic")
    call = f"backproof.conformance_tests('mine.py:Causal', *{cases})"
    write("test_it.py", f"import backproof\ntest_it = {call}")
    command = [sys.executable, "-m", "pytest", "-q"]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "test_it: ran 1 of the 3 cases for its 2 ops (layer_norm 0/1, attention 1/2)" in said
