"""A gate is never green by accident."""

import os
import re
from dataclasses import replace

import pytest
from msgspec import structs

from backproof import load_backend
from backproof.gate import globs
from backproof.gate.baseline import parse_baseline
from backproof.gate.update import update_baseline
from backproof.gate.verdict import Gate
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.store.codec import encode
from backproof.store.suite import Suite

CASE, GRAD = "model/dense-relu", "hidden/grad/kernel"
BACKENDS = """
    from backproof import Backend
    from backproof.backends.numpy import NumpyBackend

    class Raising(Backend):
        def run(self, case, dtype):
            raise RuntimeError("no device")

    class Forward(NumpyBackend):
        scope = "forward"

    class Doubled(NumpyBackend):
        def run(self, case, dtype):
            for step in super().run(case, dtype):
                yield {k: 2 * v if "/grad/" in k else v for k, v in step.items()}
"""


@pytest.fixture(autouse=True)
def backends(write):
    write("mine.py", BACKENDS)


def scaled(factor, tensor=GRAD, step=1):
    def spoil(done):
        done.steps[step][tensor] = done.steps[step][tensor] * factor

    return spoil


def silent(done):
    done.steps, done.count = {}, 0


@pytest.fixture
def outcome(suite):
    def run(*spoilers, case=CASE):
        golden = suite.load(case)
        done = replay(load_backend("numpy"), golden.case, "float32")
        for spoil in spoilers:
            spoil(done)
        return Report(backend="b", scope="training", results=[judge(golden, done, "float32")])

    return run


@pytest.mark.parametrize(
    ("spoilers", "reason"),
    [
        ([scaled(1.001)], None),
        ([scaled(1.002)], None),
        ([scaled(1.0002)], None),
        ([scaled(1.1)], f"{GRAD} was at"),
        ([scaled(float("nan"))], "is now not finite"),
        ([lambda done: done.steps[1].pop(GRAD)], "missing"),
        ([silent], "the number of steps is off by"),
        ([scaled(1.001, step=0)], "starts in step 0, not 1"),
        ([scaled(1.001), scaled(1.0001, "loss")], "loss is wrong too"),
        ([scaled(1.001), scaled(1.0001, "head/weight/kernel")], "kernel is wrong too"),
    ],
)
def test_a_listed_failure_may_not_get_worse(outcome, tmp_path, spoilers, reason):
    gate = update_baseline(tmp_path / "b.toml", outcome(scaled(1.001)), [CASE], ["float32"], [CASE])
    (result,) = gate.apply(outcome(*spoilers)).results
    assert (result.status, result.gate) == ("fail", "unexpected" if reason else "expected")
    assert (reason or "") in result.reason


def test_a_failure_may_not_spread_or_turn_into_missing_steps(outcome, tmp_path):
    def largest_only(done):
        gradient = done.steps[1][GRAD]
        gradient.flat[abs(gradient).argmax()] *= 0.5

    def surplus(done):
        done.count += 1

    def short(done):
        done.count -= 1
        del done.steps[1]

    for known, now, reason in [
        (largest_only, scaled(0), "in 1 elements"),
        (surplus, short, "steps"),
    ]:
        gate = update_baseline(tmp_path / "b.toml", outcome(known), [CASE], ["float32"], [CASE])
        assert gate.apply(outcome(known)).verdict == "conforms"
        assert reason in gate.apply(outcome(now)).failures[0].reason


def test_figures_for_a_case_that_does_not_exist_fail_the_gate(outcome, tmp_path):
    text = '[failures]\n"model/typo float32" = {step = 0, errors = {}}'
    report = Gate(parse_baseline(text, tmp_path), [CASE]).apply(outcome())
    assert (report.verdict, "model/typo" in report.problems[0]) == ("fails", True)


def test_an_edit_that_keeps_a_backends_size_and_time_is_seen(check, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    path = tmp_path / "mine.py"
    for status, factor in enumerate("12"):
        path.write_text(re.sub(r"\d \* v", f"{factor} * v", path.read_text()))
        os.utime(path, (1000, 1000))
        assert check("mine.py:Doubled", "dense/basic").returncode == status


def test_an_exact_tensor_may_not_get_worse(outcome, goldens, tmp_path):
    case = next(golden.case for golden in goldens if golden.case.exact)

    def off(by):
        def spoil(done):
            for tensors in done.steps.values():
                tensors[case.exact[0]] = tensors[case.exact[0]] + by

        return outcome(spoil, case=case.id)

    gate = update_baseline(tmp_path / "b.toml", off(1e-4), [case.id], ["float32"], [case.id])
    assert [gate.apply(off(by)).verdict for by in (1e-4, 1)] == ["conforms", "fails"]


@pytest.mark.parametrize("lenient", [False, True])
def test_an_entry_without_figures_covers_any_failure(outcome, tmp_path, lenient):
    path = tmp_path / "b.toml"
    entry = '[[expect]]\ncases = "*"\nstatus = "fail"\nreason = ""\n'
    path.write_text(entry + "strict = false\n" * lenient)
    assert (
        Gate(parse_baseline(path.read_text(), path), [CASE]).apply(outcome(silent)).verdict
        == "conforms"
    )
    gate = update_baseline(path, outcome(scaled(1.001)), [CASE], ["float32"], [CASE])
    assert gate.apply(outcome(silent)).verdict == ("conforms" if lenient else "fails")


def test_the_figures_follow_updates_and_keep_comments(outcome, tmp_path):
    path = tmp_path / "b.toml"

    def update(*spoilers):
        update_baseline(path, outcome(*spoilers), [CASE], ["float32"], [CASE])
        return path.read_text()

    first = update(scaled(1.001))
    assert "format = 2" in first
    assert update(scaled(1.0015)) == first
    assert update(scaled(1.1)) != first
    assert update(scaled(1.001)) == first
    path.write_text(first + "# mine\n")
    assert update(scaled(1.1)).count("# mine") == 1
    assert "[failures]" not in update()


def test_a_run_without_a_verdict_updates_nothing(check, write):
    path = write("b.toml", "# mine\n")
    done = check("mine.py:Raising", "dense/*", "--baseline", path, "--update-baseline")
    assert (done.returncode, path.read_text()) == (2, "# mine\n")
    assert "was not updated" in done.stderr
    assert "no device" in done.stdout


@pytest.mark.parametrize(
    "trouble",
    [
        ["mine.py:Gone"],
        ["numpy", "gone/*"],
        ["--k=1", "--rtol=1"],
        ["--shard=0/2"],
        ["--html=r.json"],
    ],
)
def test_an_earlier_report_does_not_outlive_a_run_without_one(cli, write, trouble):
    reports = [write(f"r.{kind}", "passed") for kind in ("json", "junit")]
    assert cli("check", *trouble, "--json", "r.json", "--junit", "r.junit").returncode == 2
    assert not any(path.exists() for path in reports)


def test_a_verdict_states_a_narrowed_scope(check, cli):
    done = check("mine.py:Doubled", "dense/basic", "--against", "mine.py:Forward")
    for text in (done.stdout, cli("report", "report.json").stdout):
        assert "agrees" in text.splitlines()[-1]
        assert "only the forward pass was compared" in text.splitlines()[-1]


def test_a_verdict_states_that_no_gradient_was_compared(check, copy_goldens):
    suite = Suite(copy_goldens("dense/basic", "dense/tanh"))
    golden = suite.load("dense/basic")
    steps = tuple(
        structs.replace(step, tensors={k: v for k, v in step.tensors.items() if "/input/" in k})
        for step in golden.case.steps
    )
    expected = {
        n: {"dense/output/y": step["dense/output/y"]} for n, step in golden.expected.items()
    }
    case = structs.replace(golden.case, steps=steps)
    suite.save(case.id, encode(replace(golden, case=case, expected=expected)))

    def verdict(*ids):
        return check("numpy", *ids, "--goldens", suite.folder).stdout.splitlines()[-1]

    assert verdict("dense/basic").endswith("1 pass; no gradient was compared")
    assert verdict().endswith("2 pass; no gradient was compared in 1 training case")
    assert verdict("dense/tanh").endswith("conforms: 1 pass")


def test_matching_a_baseline_grows_with_the_suite(suite, tmp_path, monkeypatch):
    tried = []
    matches = globs.matches
    monkeypatch.setattr(globs, "matches", lambda *pair: tried.append(0) or matches(*pair))

    def comparisons(copies):
        ids = [f"{id}-{7919 * copy}" for id in suite.ids[::3] for copy in range(1, copies + 1)]
        statuses = (("pass", "fail")[hash((n,)) % 5 % 2] for n in range(len(ids)))
        results = [Result(id, "float32", status) for id, status in zip(ids, statuses, strict=True)]
        report = Report(backend="b", scope="training", results=results)
        tried.clear()
        gate = update_baseline(tmp_path / f"{copies}.toml", report, ids, ["float32"], ids)
        assert gate.apply(report).verdict == "conforms"
        return len(tried) / len(ids)

    assert comparisons(10) < 3 * comparisons(2)
