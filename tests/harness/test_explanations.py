"""The search for a change to the reference, on bugs that are planted in the NumPy backend."""

import ast
import cProfile
from collections import Counter
from itertools import count, islice

import numpy as np
import pytest

from backproof.backends.numpy import (
    NumpyBackend,
    activations,
    matrix_optimizers,
    normalization,
    optimizers,
)
from backproof.backends.numpy.layer import altered
from backproof.diagnosis import budget, findings
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.search import candidates, explaining, trials
from backproof.diagnosis.search.candidates import Probe
from backproof.diagnosis.search.change import Change, Hypothesis
from backproof.diagnosis.search.effects import stateful_calls
from backproof.diagnosis.search.trial import Fit
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.features import kinds_of
from backproof.ops import OPS, OPTIMIZERS


@pytest.fixture(autouse=True)
def no_catalogue(monkeypatch):
    monkeypatch.setattr(findings, "FAULTS", {})


def with_op(**ops):
    return type("Planted", (NumpyBackend,), {"ops": NumpyBackend.ops | ops})()


def with_rule(**rules):
    return type("Planted", (NumpyBackend,), {"optimizers": NumpyBackend.optimizers | rules})()


class Reading(NumpyBackend):
    def __init__(self, change):
        self.change = change

    def read(self, options):
        return altered(options, **self.change(options))


class Editing(NumpyBackend):
    """Changes the results whose names hold `part`."""

    def __init__(self, part, change):
        self.part, self.change = part, change

    def run(self, case, dtype):
        for tensors in NumpyBackend().run(case, dtype):
            yield {k: self.change(v, case) if self.part in k else v for k, v in tensors.items()}


@pytest.fixture(scope="module")
def gather(suite):
    def run(backend, *globs):
        evidence = Evidence(suite)
        for golden in map(suite.load, suite.select(globs)):
            if "float32" in golden.dtypes:
                done = replay(backend, golden.case, "float32")
                if (result := judge(golden, done, "float32")).blocks:
                    evidence.add_failure(result, golden, done)
                else:
                    evidence.passes.append(result)
        return evidence

    return run


@pytest.fixture
def found(gather):
    return lambda *what: findings.diagnose(gather(*what), seconds=np.inf)[0]


class Detached(normalization.LayerNorm):
    def through_variance(self, dx_hat):
        return 0.0


def test_a_dropped_term_reads_as_an_equation(found):
    (finding,) = found(with_op(layer_norm=Detached), "layer_norm")
    *lines, place, checks = finding.why.splitlines()
    assert lines == [
        "`through_variance(dx_hat)` is dropped",
        "  reference: dx = rstd * (dx_hat - through_mean(dx_hat) - through_variance(dx_hat))",
        "  backend:   dx = rstd * (dx_hat - through_mean(dx_hat))",
    ]
    assert place.startswith("  in Norm.backward, backproof/backends/numpy/normalization.py:")
    assert f"reproduces {len(finding.results)} failures" in checks


def test_ops_that_share_the_code_are_named_only_if_they_have_the_bug(found):
    class Groups(normalization.GroupNorm):
        through_variance = Detached.through_variance

    (finding,) = found(with_op(layer_norm=Detached, group_norm=Groups), "*_norm/basic", "rms_norm")
    assert finding.title == "the backward pass is wrong in group_norm, layer_norm"


def test_searches_that_take_turns_explain_each_failure_once(found, monkeypatch):
    class Both(NumpyBackend):
        def run(self, case, dtype):
            odd = Editing("weight/", lambda w, case: w * np.nan)
            usual = Reading(lambda rule: {"rescale": 1.0})
            return (odd if case.id.endswith("-resume") else usual).run(case, dtype)

    monkeypatch.setattr(explaining, "TURN", 0)
    monkeypatch.setattr(candidates, "ROUNDS", 1)
    all_found = found(Both(), "optimizer/adam-res*", "optimizer/adamax-res*")
    keys = [key for finding in all_found for key in finding.results]
    assert len(keys) == len(set(keys))
    assert len([finding for finding in all_found if finding.why]) == 1


def test_a_forward_bug_takes_the_failures_that_show_only_in_gradients(found):
    class Outside(normalization.LayerNorm):
        def reciprocal_deviation(self, variance):
            return 1 / (np.sqrt(variance) + self.op.epsilon)

    (finding,) = found(with_op(layer_norm=Outside), "layer_norm")
    assert "backend:   return 1 / (sqrt(variance) + epsilon)" in finding.why


@pytest.mark.parametrize(
    ("glob", "change", "said"),
    [
        ("optimizer/*amw*", lambda r: {"weight_decay": 0}, "`weight_decay` is ignored"),
        ("optimizer/lion*", lambda r: {"beta1": r.beta2, "beta2": r.beta1}, "are swapped"),
        ("optimizer/lamb*", lambda r: {"initial_step": r.initial_step + 1}, "initial_step + 1"),
        ("rms_norm", lambda op: {"epsilon": 0.003}, "`epsilon` is taken as `0.003`"),
        ("rope", lambda op: {"interleaved": False}, "`interleaved` is ignored"),
    ],
)
def test_another_option(found, glob, change, said):
    assert said in found(Reading(change), glob)[0].why


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda x, case: x.T.reshape(x.shape), "is transposed"),
        (lambda x, case: x[::-1], "is reversed along the axis `features`"),
        (lambda x, case: x * np.sqrt(2), "sqrt(2)"),
        (lambda x, case: x / x.shape[1], "/ units"),
    ],
)
def test_another_tensor(found, change, said):
    (finding,) = found(Editing("grad/kernel", change), "dense")
    assert said in finding.why


def test_a_factor_is_tied_to_the_number_of_ranks(found):
    backend = Editing("grad/bias", lambda x, case: x * int(np.prod(list(case.mesh.values()))))
    (finding,) = found(backend, "sharded/dense*", "dense/basic")
    assert "number_of_ranks" in finding.why


def test_a_slot_that_is_not_carried(found):
    class Forgetful(optimizers.Adadelta):
        def apply(self, w, g, slots, lr, fp):
            slots.pop("v", None)
            return super().apply(w, g, slots, lr, fp)

    (finding,) = found(with_rule(adadelta=Forgetful), "optimizer/adadelta*")
    assert finding.why.startswith("the slot `v`, as each step reads it, is ignored")


def test_a_sum_that_misses_its_tail(found):
    class Tailless(activations.Softmax):
        def total(self, terms):
            size = terms.shape[self.op.axis]
            kept = size // 4 * 4 if size > 4 and self.op.axis == -1 else size
            return super().total(terms.take(range(kept), self.op.axis))

    (finding, *_) = found(with_op(softmax=Tailless), "activation/*softmax", "activation/*x-s[lw]*")
    assert "zero past the last multiple of" in finding.why


def test_a_bug_on_one_path_gets_its_condition(found):
    def negated(x, case):
        return -x if case.nodes[0].options["activation"] == "tanh" else x

    (finding,) = found(Editing("grad/kernel", negated), "dense")
    assert "is negated" in finding.why
    assert "It holds only with activation=tanh." in finding.why


def test_a_change_that_would_break_passing_cases_is_not_offered(found, suite):
    some = suite.select(["activation/softmax*"])[::2]
    backend = Editing("dx/x", lambda x, case: -x if case.id in some else x)
    assert not any(finding.why for finding in found(backend, "activation/softmax*"))


@pytest.mark.slow
def test_a_near_neighbour_is_not_offered(found):
    """Where the variance is large, this is the same as a kernel without epsilon."""

    class Floored(normalization.RMSNorm):
        def reciprocal_deviation(self, variance):
            return 1 / np.sqrt(variance + self.op.epsilon * np.exp(-variance / self.op.epsilon))

    assert not any(finding.why for finding in found(with_op(rms_norm=Floored), "rms_norm"))


def test_one_wrong_number_is_not_explained_by_a_fitted_one(found):
    (finding,) = found(Editing("output/y", lambda y, case: y * 1.2345), "loss/regression-huber")
    assert finding.why == ""


@pytest.mark.slow
def test_a_constant_is_not_fitted_to_one_failure(found):
    backend = Editing("grad/kernel", lambda x, case: 12 * x)
    assert not found(backend, "dense/basic")[0].why
    assert "* 12" in found(backend, "dense/basic", "dense/sliced")[0].why


@pytest.mark.slow
def test_tiles_that_fit_equally_are_all_given_and_need_two_failures(found):
    class Tailless(NumpyBackend.ops["dense"]):
        def backward(self, upstream):
            units = upstream["y"].shape[-1]
            return super().backward({"y": upstream["y"] * (np.arange(units) < units // 4 * 4)})

    backend = with_op(dense=Tailless)
    (finding,) = found(backend, "dense/basic", "dense/tail", "dense/no-bias")
    assert "the tile may be 2 or 4" in finding.why
    assert "multiple of" not in found(backend, "dense/basic", "dense/no-bias")[0].why


def test_an_early_update_is_not_explained_by_updating_twice(found):
    class Early(optimizers.Lion):
        def apply(self, w, g, slots, lr, fp):
            m = optimizers.average(slots, "m", self.rule.beta2, g, fp)
            return w - lr * np.sign(self.rule.beta1 * m + (1 - self.rule.beta1) * g)

    (finding,) = found(with_rule(lion=Early), "optimizer/lion*")
    assert finding.why.startswith("`m` is read as it is after this update")


@pytest.mark.parametrize(
    ("source", "calls"),
    [("self.apply(w)", 1), ("average(s) + accumulate(s)", 2), ("root(self.correction(b))", 0)],
)
def test_calls_that_update_a_slot_are_known(source, calls):
    assert stateful_calls(ast.parse(source), trials._reference().functions.values()) == calls


def test_no_equation_shows_what_only_noisy_runs_read():
    functions = trials._reference().functions.values()
    source = "".join(ast.unparse(function.tree) for function in functions)
    assert not [name for name in ("cancelling", "near_one", "unspecified") if f"{name}(" in source]


def test_a_layer_gets_no_explanation_when_the_loss_is_to_blame(gather, monkeypatch):
    def doubled(y, label, fp):
        value, dy = NumpyBackend.losses["mse"](y, label, fp)
        return value, 2 * dy

    backend = type("Planted", (NumpyBackend,), {"losses": {"mse": doubled}})()
    evidence = gather(backend, "model/*tanh-into-mse")
    monkeypatch.setattr(explaining, "_behind_loss", lambda failure: False)
    assert findings.diagnose(evidence, seconds=np.inf)[0][0].why
    (finding,), _ = findings.diagnose(evidence, lambda *run: replay(backend, *run), np.inf)
    assert (finding.title, finding.why) == ("the backward pass is wrong in mse", "")


def test_a_norm_in_place_of_a_mean_is_found_behind_a_maximum(found):
    class ByNorm(matrix_optimizers.Adafactor):
        def clipped(self, u, fp):
            return u / max(1, np.linalg.norm(u) / self.rule.clip_threshold)

    (finding,) = found(with_rule(adafactor=ByNorm), "optimizer/adafactor-no-grad*")
    assert "`norm` is called in place of `rms`" in finding.why


def test_a_backward_pass_in_another_mode(found):
    class Unfrozen(normalization.BatchNorm):
        def backward(self, upstream):
            self.of_batch = True
            return super().backward(upstream)

    (finding,) = found(with_op(batch_norm=Unfrozen), "batch_norm")
    assert finding.why.startswith("`of_batch` is taken as `True` for the rest of the backward pass")


def test_the_search_stops_with_its_time(gather, monkeypatch):
    """On a clock that moves 10 ms whenever it is read."""
    ticks, calls = count(), Counter()
    noise = Editing("dx/x", lambda x, case: x + np.cos(np.arange(x.size)).reshape(x.shape))
    evidence = gather(noise, "lstm/basic", "gru/basic", "rope")
    monkeypatch.setattr(budget.time, "thread_time", lambda: next(ticks) / 100)
    for seconds in (2.5, 5):
        start = next(ticks)
        findings.diagnose(evidence, seconds=seconds)
        calls[seconds] = (next(ticks) - start) / 100
    assert 1 < calls[2.5] <= 2.5 < calls[5] <= 5


def test_the_reference_itself_stays_as_it_is(found):
    before = normalization.Norm.backward.__code__
    with cProfile.Profile():  # A user's profiler is no obstacle.
        assert found(with_op(layer_norm=Detached), "layer_norm")[0].why
    assert normalization.Norm.backward.__code__ is before
    functions = trials._reference().functions.values()
    assert all(function.live.__code__ is function.original for function in functions)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [*OPS, *OPTIMIZERS])
def test_every_op_and_optimizer_gets_candidates_that_can_be_put_in_words(gather, goldens, kind):
    """Those of the first rounds are all made, and a sample of them is run."""
    phase, part = ("backward", "/dx/") if kind in OPS else ("update", "/weight/")
    part = "/grad/" if kind == "embedding" else part
    backend = Editing(part, lambda x, case: 1.5 * x + 1)
    ids = (g.case.id for g in goldens if kinds_of(g.case) == (kind,))
    evidence = next(e for id in ids if (e := gather(backend, id)).failures)
    trial = trials.Trials(evidence).failing(evidence.failures[0], phase, steps=1)
    blank = Hypothesis(Change(), phase, frozenset([kind]))
    assert trial.predict(blank) == pytest.approx(trial.expected, rel=1e-9, abs=1e-9)
    made = [one for some in islice(Probe(trial, blank).rounds(), 3) for one in some]
    assert all(one.change.describe() for one in made[::5])
    assert any(trial.fit(one) is Fit.MISMATCH for one in made)


BUGGY = """
    from backproof.backends.numpy import NumpyBackend, normalization

    class Norm(normalization.LayerNorm):
        def through_mean(self, dx_hat):
            return 3 * super().through_mean(dx_hat)

    class Mine(NumpyBackend):
        ops = {"layer_norm": Norm}
"""


@pytest.mark.slow
def test_every_report_says_why_unless_there_is_no_time(check, write, tmp_path):
    write("mine.py", BUGGY)
    files = ["--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]
    done = check("mine.py:Mine", "layer_norm/*", *files)
    assert "* 3" in done.report["findings"][0]["why"]
    for text in (done.stdout, *((tmp_path / name).read_text() for name in files[1::2])):
        assert "This change to the NumPy reference reproduces" in text
    hurried = check("mine.py:Mine", "layer_norm/*", "--diagnosis-seconds", "0")
    assert (hurried.returncode, hurried.report["findings"][0]["why"]) == (1, "")
    assert check("mine.py:Mine", "layer_norm/*", "--diagnosis-seconds", "-1").returncode == 2
