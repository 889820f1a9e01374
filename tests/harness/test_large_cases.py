"""Large cases are chosen, expanded and gated as users expect, and never blame a backend unduly."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import load_file

from backproof.generate.patterns import draw_indices, draw_values
from backproof.generate.reference import Reference
from backproof.interface.replay import Replay
from backproof.judge.comparison import judge
from backproof.model.recipe import Pattern
from backproof.store import large
from backproof.store.suite import Suite
from backproof.tensors.dtypes import HALF, numpy_dtype

CASE, SMALL = "dense/big-rows-32769", "dense/basic"
NO_LARGE = """
    import backproof
    from backproof.backends.numpy import NumpyBackend

    class Mine(NumpyBackend):
        def run(self, case, dtype):
            if "big" in case.id:
                raise backproof.Unsupported("too large")
            return super().run(case, dtype)
"""


@pytest.fixture
def folder(suite, copy_goldens):
    """One small golden and one large."""
    copy = Suite(copy_goldens(SMALL))
    copy.large.save(CASE, suite.large.path(CASE).read_bytes())
    return copy.folder


def spoil(folder, **changes):
    suite = Suite(folder).large
    sampled = large.read(suite.path(CASE).read_bytes())
    changed = {name: change(getattr(sampled, name)) for name, change in changes.items()}
    suite.save(CASE, large.encode(dataclasses.replace(sampled, **changed)))


@pytest.mark.parametrize("kind", ["signed", "positive"])
@pytest.mark.parametrize("high", [1e-3, 1.0, 50.0])
def test_drawn_values_are_exact_in_16_bits(kind, high):
    values = draw_values(Pattern(kind=kind, high=high, edges=(1,)), (300, 1025), 7)
    assert len(np.unique(values)) > 500
    assert (values.min() < 0) == (kind == "signed")
    for dtype in HALF:
        assert np.array_equal(values.astype(numpy_dtype(dtype)).astype(np.float32), values)


def test_edges_are_the_last_place_and_either_side_of_each_tile():
    values = draw_values(Pattern(low=0.5, edges=(0,)), (1030, 2), 7)
    assert np.flatnonzero(abs(values).min(1) >= 8).tolist() == [
        127,
        128,
        255,
        256,
        511,
        512,
        1023,
        1024,
        1029,
    ]


@pytest.mark.parametrize("kind", ["signed", "zipf"])
def test_indices_reach_both_ends_of_their_range(kind):
    indices = draw_indices(Pattern(kind=kind), (4, 500), 7, 1, 50257)
    assert (indices.min(), indices.max()) == (1, 50257)
    assert (np.median(indices) < 1000) == (kind == "zipf")


def test_large_cases_are_listed_only_when_asked_for(cli, suite):
    assert len(suite.large.ids) >= 60
    assert cli("list", "--large").stdout.split() == sorted(suite.ids + suite.large.ids)
    assert CASE not in cli("list", "dense").stdout.split()
    assert cli("list", CASE).stdout.split() == [CASE]
    done = cli("check", "numpy", "*/big-*")
    assert (done.returncode, "Add --large" in done.stderr) == (2, True)
    assert cli("list", "--large", "*/big-*").stdout.split() == suite.large.ids


def test_the_flag_is_not_ignored_where_there_is_nothing_large(cli, copy_goldens):
    done = cli("check", "--large", "--goldens", copy_goldens(SMALL))
    assert (done.returncode, "holds no large goldens" in done.stderr) == (2, True)


def test_the_flag_is_not_ignored_under_an_earlier_edition(cli, write):
    done = cli("check", "numpy", "dense", "--large", "--baseline", write("old.toml", "format = 1"))
    assert (done.returncode, "none of these large cases is in edition 1" in done.stderr) == (
        2,
        True,
    )


def test_show_gives_a_large_case_with_its_tolerances(cli):
    shown = cli("show", CASE, "--dtype", "bfloat16").stdout
    assert "[32769, 40]" in shown and "blunt" not in shown


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"contents": lambda c: replace(c, inputs="0" * 64)}, "the inputs that its seeds give"),
        ({"samples": lambda s: s * (1 + 1e-9)}, "the reference's dense/output/y in step 0"),
        ({"sample_scales": lambda s: s + 8}, "the scales for float32"),
    ],
)
def test_a_mismatch_with_the_samples_gives_no_verdict(check, folder, change, words):
    spoil(folder, **change)
    done = check("numpy", "--large", "--goldens", folder)
    assert done.returncode == 2
    assert words in done.stderr and "no fault of the backend" in done.stderr
    assert [result["status"] for result in done.report["results"]] == ["pass"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"recipe": lambda r: replace(r, shapes={"dense/input/x": (10**9, 24)})}, "the limit is"),
        ({"recipe": lambda r: replace(r, shapes={})}, "the input x is missing"),
        ({"recipe": lambda r: replace(r, patterns={"*": Pattern(edges=(5,))})}, "has no axis 5"),
        ({"samples": lambda s: s[1:]}, "its samples do not fit"),
    ],
)
def test_a_bad_large_golden_is_refused_with_its_cause(cli, folder, change, words):
    spoil(folder, **change)
    done = cli("check", "numpy", CASE, "--goldens", folder)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_declined_case_is_not_computed(suite, monkeypatch):
    monkeypatch.delattr(Reference, "compute")
    declined = Replay(status="unsupported", message="no dense op")
    assert judge(suite.load(CASE), declined, "float32").status == "unsupported"


def test_an_update_without_the_flag_keeps_what_is_listed_of_large_cases(cli, folder, write):
    write("mine.py", NO_LARGE)
    command = ["check", "mine.py:Mine", "--goldens", folder, "--baseline", "b.toml"]
    assert cli(*command, "--update-baseline").returncode == 0
    assert cli(*command, "--large").returncode == 1
    assert cli(*command, "--large", "--update-baseline").returncode == 0
    assert cli(*command, "--update-baseline").returncode == 0
    assert "1 pass, 1 unsupported" in cli(*command, "--large").stdout


def test_a_large_case_is_exported_with_every_element(cli, folder, tmp_path):
    cli("export", "safetensors", "--large", "--with-expected", "--goldens", folder, "--out", "out")
    request = load_file(tmp_path / f"out/{CASE}.float32.request.safetensors")
    y = request["0/dense/input/x"] @ request["initial/dense/weight/kernel"]
    error = abs(y + request["initial/dense/weight/bias"] - request["expected/0/dense/output/y"])
    assert error.shape == (32769, 40)
    assert (error <= request["tolerance/0/dense/output/y"]).all()


def test_pytest_runs_large_cases_when_asked(folder, write, tmp_path):
    write(
        "test_mine.py",
        """
        import backproof
        test_small = backproof.conformance_tests("numpy", goldens="goldens")
        test_all = backproof.conformance_tests("numpy", goldens="goldens", large=True)
        """,
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    assert (
        "3 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    )


def test_the_audit_has_the_faults_of_size_only_with_large_cases(cli, folder, tmp_path):
    def faults(*flags):
        cli("audit", "--goldens", folder, "--jobs=1", "--json", "a.json", *flags)
        return {one["id"]: one for one in json.loads((tmp_path / "a.json").read_text())["faults"]}

    assert "dense-rows-wrap-at-15-bits" not in faults()
    wrap = faults("--large")["dense-rows-wrap-at-15-bits"]
    assert (wrap["applies_to"], wrap["caught_by"], wrap["diagnosed"]) == (2, 1, True)


@pytest.mark.slow
def test_the_reference_passes_every_large_case(check, suite):
    done = check("numpy", *suite.large.ids, "--dtype=bfloat16")
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(done.report["results"]) == len(suite.large.ids)
