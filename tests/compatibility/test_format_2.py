"""Baselines and goldens of format 2, and an `export.json`. Never change the samples."""

from pathlib import Path

import pytest

from backproof.exchange.label import Label, read_label
from backproof.judge.targets import targets
from backproof.store.suite import Suite

SAMPLES, RELEASE = (Path(__file__).parent / name for name in ("format-2", "0.1"))


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "worse"), [(2, 0), (50, 12)])
def test_the_baseline(check, factor, worse):
    gate = ("--goldens", RELEASE / "goldens", "--baseline", SAMPLES / "baseline.toml")
    done = check(
        f"{RELEASE}/my_backend.py:Scaled", *gate, "--dtype=all", f"--option=factor={factor}"
    )
    reasons = [result["reason"] for result in done.report["results"]]
    assert (done.returncode, sum("got worse" in text for text in reasons)) == (bool(worse), worse)


def test_the_label():
    assert read_label(SAMPLES) == Label(edition=1, features=("step.*",))


def test_the_goldens(check):
    done = check("--goldens", SAMPLES / "goldens", "--dtype=all")
    assert (done.returncode, done.report["summary"]["pass"]) == (0, 8)
    golden = Suite(SAMPLES / "goldens").load("lstm/basic")
    (dx,) = (t for t in targets(golden, "bfloat16") if t.name == "lstm/dx/x")
    assert dx.tolerances().sum() == pytest.approx(0.32906686)


def test_the_large_goldens(check):
    """They hold only seeds, so the data that those give and the samples' places must stay."""
    done = check("numpy", "*/big-*", "--large", "--goldens", SAMPLES / "goldens", "--dtype=all")
    assert (done.returncode, done.report["summary"]["pass"]) == (0, 23)
