"""The fault catalogue is complete, and each fault is wrong where it says and nowhere else."""

import random
import re
from pathlib import Path

import pytest

from backproof.faults import CATALOGUE, FAULTS, LARGE_FAULTS
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.tensors.dtypes import DTYPES

ROOT = Path(__file__).parents[2]
SURVEY = ROOT.parent / "shared/FAULTS.md"
REPORTED = [
    "rnn-dh-carry-accumulated",
    "rnn-weight-grads-not-cleared",
    "rnn-input-from-first-sample",
    "lstm-upstream-grad-overwrites-carry",
    "rnn-activation-option-ignored",
    "lstm-batch-first-backward-not-transposed",
    "bptt-steps-in-forward-order",
    "bptt-truncated-to-one-step",
    "gru-scratch-not-cleared-without-bias",
    "gru-reset-after-flag-dropped",
    "rnn-reverse-direction-ignored",
    "rnn-layout-flag-ignored",
    "gru-candidate-recurrent-bias-missing",
    "gru-previous-state-overwritten",
    "gru-state-not-carried",
    "rnn-mask-not-reversed",
    "rnn-reverse-ignores-lengths",
    "rnn-masked-last-output-zeroed",
    "lstm-final-cell-grad-dropped",
    "gru-dropout-mask-hits-carry",
    "rnn-state-kept-at-inference",
    "adamw-bias-correction-stored-in-v",
    "adamw-decay-coupled-into-gradient",
    "adamw-decay-uses-initial-lr",
    "nadam-mu-counted-twice",
    "fused-sgd-simd-blocks-not-stored",
    "foreach-decay-once-per-dtype-group",
    "adam-strided-param-update-wrong",
    "master-weights-disabled-by-fp32-group",
    "adadelta-learning-rate-ignored",
    "nesterov-momentum-term-sign",
    "sgd-hyperparameters-permuted",
    "rmsprop-centered-negative-variance",
    "lamb-decay-inside-moments",
    "adam-step-counter-saturates",
    "sparse-duplicate-rows-stepped-twice",
    "momentum-rescale-ignored",
    "conv-same-padding-ignores-stride",
    "conv-strided-kernel-offset",
    "conv-grouped-strided-dx-ignores-groups",
    "conv-transpose-first-sample-only",
    "conv-transpose-same-crop-shifted",
    "hsigmoid-upstream-grad-partial",
    "hsigmoid-short-path-adds-ln2",
    "sharded-embedding-global-padding-index",
    "sharded-row-parallel-bias-reduced-again",
    "sharded-gradients-not-reduced",
    "sharded-tied-gradient-reduced-early",
    "sharded-loss-times-sequence-ranks",
]

each_fault = pytest.mark.parametrize("fault", CATALOGUE, ids=lambda fault: fault.id)


def status(fault, golden, dtype):
    return judge(golden, replay(fault.backend(), golden.case, dtype), dtype).status


def subjects(case):
    return {node.op for node in case.nodes} or {case.optimizer.kind}


def test_ids_are_unique_and_well_formed():
    assert len(FAULTS) == len(CATALOGUE) >= 70
    assert [id for id in FAULTS if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", id)] == []


def test_every_reported_bug_is_there():
    assert [id for id in REPORTED if id not in FAULTS] == []
    cited = r"https://\S+|\S+/\S+@[0-9a-f]{40}\S*|.+, reproduced"
    assert [id for id in REPORTED if not re.fullmatch(cited, FAULTS[id].source)] == []


@pytest.mark.skipif(not SURVEY.exists(), reason="the survey of recent reports is not here")
def test_each_recent_report_is_cited_by_a_fault_or_listed_in_the_manual():
    reports = set(re.findall(r"^\| [NT]\d\d \|.*\| (https://\S+) \|$", SURVEY.read_text(), re.M))
    cited = {word for fault in (FAULTS | LARGE_FAULTS).values() for word in fault.source.split()}
    manual = (ROOT / "docs/power.md").read_text()
    assert reports - cited == set(re.findall(r"\((https://\S+)\)", manual)) & reports
    assert f"{len(reports & cited)} of {len(reports)} reports" in manual
    assert len(reports & cited) >= 36


def test_each_fault_has_its_own_texts():
    for fault in CATALOGUE:
        assert fault.explanation.endswith("."), fault.id
        assert fault.hint.endswith("."), fault.id
        assert fault.source, fault.id
        assert set(fault.dtypes) <= set(DTYPES), fault.id
    assert len({fault.explanation for fault in CATALOGUE}) == len(CATALOGUE)
    assert len({fault.hint for fault in CATALOGUE}) == len(CATALOGUE)


@each_fault
def test_a_golden_catches_its_numbers(fault, goldens):
    dtype = fault.dtypes[0]
    fitting = (g for g in goldens if dtype in g.dtypes and fault.applies(g.case))
    assert any(status(fault, golden, dtype) == "fail" for golden in fitting)


@each_fault
def test_it_passes_where_it_does_not_apply(fault, goldens):
    dtype = fault.dtypes[0]
    offered = [golden for golden in goldens[: len(goldens) * 3 // 4] if dtype in golden.dtypes]
    affected = set().union(*(subjects(g.case) for g in offered if fault.applies(g.case)))
    spared = [golden for golden in offered if not fault.applies(golden.case)]
    # A leak is likeliest into the same op or optimizer with other options.
    near = [golden for golden in spared if subjects(golden.case) & affected] or spared
    for golden in random.Random(fault.id).sample(near, min(len(near), 4)):
        assert status(fault, golden, dtype) == "pass", golden.case.id


@pytest.mark.parametrize("id", [fault.id for fault in CATALOGUE if fault.dtypes != DTYPES])
def test_it_passes_in_a_dtype_that_it_does_not_list(id, goldens):
    fault = FAULTS[id]
    dtype, other = fault.dtypes[0], next(d for d in DTYPES if d not in fault.dtypes)
    fitting = (g for g in goldens if dtype in g.dtypes and fault.applies(g.case))
    caught_by = next(golden for golden in fitting if status(fault, golden, dtype) == "fail")
    assert status(fault, caught_by, other) == "pass"
