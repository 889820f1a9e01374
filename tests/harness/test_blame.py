"""A finding accuses only what is wrong, and its words hold."""

import shlex

import pytest

from backproof.backends.numpy import NumpyBackend
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.judge.targets import targets
from backproof.system.errors import Unsupported


class Spoiling(NumpyBackend):
    """Doubles the tensors whose names hold `part`, in the cases that `when` picks."""

    def __init__(self, part, when=lambda case: True, declines=lambda case: False):
        self.part, self.when, self.declines = part, when, declines

    def run(self, case, dtype):
        if self.declines(case):
            raise Unsupported("not this")
        for tensors in NumpyBackend().run(case, dtype):
            yield {
                k: 2 * v if self.part in k and self.when(case) else v for k, v in tensors.items()
            }


def findings(suite, backend, *globs, rerun=None):
    evidence = Evidence(suite)
    for golden in map(suite.load, suite.select(globs)):
        done = replay(backend, golden.case, "float32")
        result = judge(golden, done, "float32")
        if result.blocks:
            evidence.add_failure(result, golden, done)
        else:
            (evidence.passes if result.compared else evidence.declined).append(result)
    return diagnose(evidence, rerun or (lambda *run: replay(backend, *run)), seconds=0)[0]


def test_a_doubled_gradient_of_the_loss_is_blamed_on_the_loss_in_every_model(suite):
    class Doubling(NumpyBackend):
        def make_loss(self, kind, dtype):
            right = super().make_loss(kind, dtype)
            return lambda y, label: (right(y, label)[0], 2 * right(y, label)[1])

    (finding,) = findings(suite, Doubling(), "model/[a-d]*")
    assert finding.title.startswith("the backward pass is wrong in mse")
    assert finding.who.startswith("the loss")


def test_failures_that_fall_at_random_get_no_condition(suite):
    ids = suite.select(["layer_norm"])
    said = [
        findings(suite, Spoiling("output/y", lambda case, two=two: case.id in two), "layer_norm")
        for two in zip(ids, ids[7:], strict=False)
    ]
    assert [finding.when for (finding,) in said] == [""] * len(said)


def test_a_condition_is_not_one_that_only_the_backends_support_brings(suite):
    def options(case):
        return case.optimizer.options

    def declines(case):
        inside = options(case).get("momentum") and options(case).get("rate_placement") == "inside"
        return case.optimizer.kind != "sgd" or inside

    backend = Spoiling("weight", lambda case: options(case)["momentum"], declines)
    (finding,) = findings(suite, backend, "optimizer")
    assert finding.when == "only with momentum (all such cases fail)"


@pytest.mark.parametrize(
    ("field", "globs", "said"),
    [("strides", ["dense"], "strided arrays"), ("mesh", ["dense", "sharded/dense*"], "a mesh")],
)
def test_strides_and_sharding_are_conditions(suite, field, globs, said):
    (finding,) = findings(suite, Spoiling("output/y", lambda case: getattr(case, field)), *globs)
    assert finding.when.startswith(f"only with {said} (")


def test_stored_answers_are_held_to_no_finite_difference(suite):
    backend = Spoiling("grad/kernel")
    stored = replay(backend, suite.load("dense/basic").case, "float32")
    assert "disagrees" in findings(suite, backend, "dense/basic")[0].who
    assert findings(suite, backend, "dense/basic", rerun=lambda *_: stored)[0].who == ""


@pytest.mark.parametrize(("error", "bound"), [(1.04, "1.1"), (12.3, "13"), (99.7, "100")])
def test_the_bound_on_small_errors_is_rounded_up(suite, error, bound):
    golden, evidence = suite.load("dense/basic"), Evidence(suite)
    done = replay(NumpyBackend(), golden.case, "float64")
    first = next(targets(golden, "float32"))
    done.steps[0][first.name].flat[0] += error * first.tolerances().flat[0]
    evidence.add_failure(judge(golden, done, "float32"), golden, done)
    (finding,), _ = diagnose(evidence, seconds=0)
    assert f"no error is above {bound} times the tolerance" in finding.what


def test_the_rerun_line_of_an_unexpected_pass_fails_again(cli, write):
    source = """
        from backproof.backends.numpy import NumpyBackend

        class Mine(NumpyBackend):
            def run(self, case, dtype):
                for step in super().run(case, dtype):
                    yield {name: FACTOR * value for name, value in step.items()}
    """
    command = ["check", "mine.py:Mine", "dense/basic", "--baseline", "known.toml"]
    write("mine.py", source.replace("FACTOR", "2.0"))
    cli(*command, "--update-baseline")
    write("mine.py", source.replace("FACTOR", "1"))
    printed = cli(*command).stdout
    assert "UNEXPECTED PASS" in printed
    again = cli(*shlex.split(printed.partition("rerun: backproof ")[2].splitlines()[0]))
    assert (again.returncode, "UNEXPECTED PASS" in again.stdout) == (1, True)
