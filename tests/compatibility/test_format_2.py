"""Baselines of format 2, and a response folder's `export.json`. Never change the samples."""

from pathlib import Path

import pytest

from backproof.exchange.label import Label, read_label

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
