"""`backproof audit` and the quick subset."""

import dataclasses
import json

import pytest

from backproof.faults import FAULTS
from backproof.store.codec import encode
from backproof.store.suite import Suite


@pytest.fixture
def audit(cli, tmp_path):
    def run(*arguments):
        done = cli("audit", *arguments, "--json", "audit.json", timeout=3000)
        assert done.returncode in (0, 1), done.stderr
        faults = json.loads((tmp_path / "audit.json").read_text())["faults"]
        done.faults = {fault["id"]: fault for fault in faults}
        return done

    return run


@pytest.mark.slow
def test_the_quick_subset_is_small_and_catches_every_fault(audit, check, suite):
    """`make matrix` audits the whole suite."""
    done = audit("--quick", "--jobs", 1)
    faults = done.faults.values()
    assert (done.returncode, done.faults.keys()) == (0, FAULTS.keys())
    assert [fault["id"] for fault in faults if not fault["caught_by"]] == []
    assert [fault["id"] for fault in faults if fault["misdiagnosed"]] == []
    assert sum(fault["diagnosed"] for fault in faults) >= 0.9 * len(faults)
    done = check("numpy", "--quick")
    assert done.returncode == 0
    assert 0 < len(done.report["results"]) < len(suite.ids) / 8


def test_a_weak_set_misses_faults_and_others_do_not_apply_to_it(audit, cli, copy_goldens):
    folder = copy_goldens("model/rnn-classic-batch", "model/rnn-classic-single")
    assert "--update-quick" in cli("check", "numpy", "--goldens", folder, "--quick").stderr
    done = audit("--goldens", folder, "--update-quick", "--jobs", 1)
    assert done.returncode == 1
    assert {
        id: done.faults[id]["status"]
        for id in (
            "bptt-truncated-to-one-step",
            "rnn-dh-carry-accumulated",
            "nadam-mu-counted-twice",
        )
    } == {
        "bptt-truncated-to-one-step": "caught",
        "rnn-dh-carry-accumulated": "missed",  # it takes three time steps
        "nadam-mu-counted-twice": "inapplicable",
    }
    assert "model/rnn-classic-batch" in (folder / "QUICK.txt").read_text().split()


def test_a_wrong_golden_is_not_credited_with_catching_everything(cli, suite, tmp_path):
    golden = suite.load("lstm/basic")
    wrong = {0: {name: -value for name, value in golden.expected[0].items()}}
    Suite(tmp_path).save("lstm/basic", encode(dataclasses.replace(golden, expected=wrong)))
    done = cli("audit", "--goldens", ".", "--jobs", 1)
    assert (done.returncode, "does not pass lstm/basic" in done.stderr) == (2, True)
