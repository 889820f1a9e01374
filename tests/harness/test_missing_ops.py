"""One baseline entry covers every op that a backend lacks, and hides none that it had."""

import pytest

from backproof.gate.baseline import read_baseline
from backproof.gate.update import update_baseline
from backproof.gate.verdict import Gate
from backproof.results.case import Result
from backproof.results.run import Report

USES = {
    "dense/a": ("dense",),
    "dense/b": ("dense",),
    "gru/a": ("gru",),
    "model/a": ("dense", "mse", "adam"),
    "rope/a": ("rope",),
}
KNOWN = list(USES)[:-1]


def run(passing, ids=KNOWN, dtype="float32"):
    results = [
        Result(id, dtype, "pass" if id in passing else "unsupported", uses=USES[id]) for id in ids
    ]
    return Report(backend="b", scope="training", results=results)


@pytest.fixture
def path(tmp_path):
    update(tmp_path / "b.toml", "dense/a")
    return tmp_path / "b.toml"


def update(path, *passing):
    return update_baseline(path, run(passing), KNOWN, ["float32"], KNOWN).baseline


def failures(path, report):
    return [r.case for r in Gate(read_baseline(path), list(USES)).apply(report).failures]


def test_one_entry_covers_ops_that_do_not_exist_yet(path):
    lacking, declined = (entry for entry, _ in read_baseline(path).entries)
    assert (lacking.ops_other_than, declined.cases) == (("dense",), ("dense/b",))
    assert failures(path, run(["dense/a"], USES)) == []


def test_it_covers_no_dtype_that_was_not_run(path):
    assert failures(path, run([], ["gru/a"], "float16")) == ["gru/a"]


def test_a_new_op_must_be_taken_up_and_is_then_never_hidden_again(path):
    assert failures(path, run(["dense/a", "gru/a"])) == ["gru/a"]
    update(path, "dense/a", "gru/a")
    assert failures(path, run(["dense/a"])) == ["gru/a"]
    entries = [entry for entry, _ in update(path, "dense/a").entries]
    assert entries[0].ops_other_than == ("dense", "gru")
    assert "gru/a" in entries[1].cases


def test_an_op_that_passed_an_older_baseline_is_not_hidden(tmp_path):
    (path := tmp_path / "b.toml").write_text('scope = "training"\n')
    entries = [entry for entry, _ in update(path, "dense/a").entries]
    assert all(entry.cases for entry in entries)


def test_a_run_of_some_cases_cannot_tell_which_ops_are_missing(tmp_path):
    some = ["dense/a", "gru/a"]
    gate = update_baseline(tmp_path / "b.toml", run(["dense/a"], some), some, ["float32"], KNOWN)
    assert [entry.cases for entry, _ in gate.baseline.entries] == [("gru/a",)]
