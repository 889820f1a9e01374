"""`backproof explore`, as a user runs it."""

import shlex
import sys
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow
WIDTHS = ("--where", "features=20..26")


def keys(report):
    return [(one["case"], one["dtype"], one["status"]) for one in report["results"]]


def rerun(cli, done):
    line = next(line for line in done.stdout.splitlines() if line.startswith("  rerun: "))
    return cli(*shlex.split(line)[2:])


def test_a_shrunk_failure_gates_from_then_on_and_keras_confirms_it(explore, cli, tmp_path):
    files = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    done = explore("Remainder", "dense", "--cases", 40, *WIDTHS, "--out", "found", *files)
    assert done.returncode == 1
    (golden,) = (tmp_path / "found").glob("*/*.h5")
    assert ElementTree.parse(tmp_path / "r.xml").find(".//failure") is not None
    assert all(golden.stem in (tmp_path / name).read_text() for name in ("r.md", "r.html"))
    assert rerun(cli, done).returncode == 1
    assert cli("check", "numpy", "--goldens", "found", "--dtype", "all").returncode == 0
    assert "features=23" in cli("show", f"dense/{golden.stem}", "--goldens", "found").stdout
    confirmed = cli("record", "--check", "--out", "found")
    assert (confirmed.returncode, confirmed.stdout) == (0, "found: 1 current\n")


def test_without_a_folder_the_rerun_is_the_search(explore, cli):
    done = explore("Remainder", "dense", "--cases", 8, "--seed", 4, "--where", "features=23")
    (finding, *_) = done.report["findings"]
    assert finding["results"][0][0] in rerun(cli, done).stdout


def test_jobs_and_shards_draw_the_same_cases(explore, cli):
    asked = ("numpy", "gru", "sgd", "--cases", 30, "--dtype", "all")
    whole = explore(*asked).report
    assert keys(explore(*asked, "--jobs", 2).report) == keys(whole)
    assert keys(explore(*asked, "--seed", 1).report) != keys(whole)
    parts = [explore(*asked, "--shard", f"{n}/3", to=f"{n}.json").report for n in (1, 2, 3)]
    assert sorted(key for part in parts for key in keys(part)) == keys(whole)
    assert "30 pass" in cli("report", "1.json", "2.json", "3.json").stdout
    assert cli("report", "1.json", "2.json").returncode == 2


@pytest.mark.parametrize(("backend", "status"), [("Crashing", "crash"), ("Hanging", "timeout")])
def test_a_crash_or_a_hang_is_a_finding_and_is_shrunk(explore, backend, status):
    plain = ["features=1..9", "units=1..2", "axes=[]", "data=none", "steps=1", "before=none"]
    where = [word for text in plain for word in ("--where", text)]
    done = explore(backend, "dense", "--cases", 6, "--timeout", 2, *where)
    (finding,) = done.report["findings"]
    assert done.returncode == 1 and finding["title"].startswith(status)
    assert "units=1, " in finding["when"] and "axes=[], features=5" in finding["when"]


def test_a_search_that_compares_nothing_has_no_verdict(explore):
    done = explore("Declining", "dense", "--cases", 50)
    assert done.returncode == 2
    assert "no case was compared" in done.stdout and "not today" in done.stdout


def test_the_time_budget_ends_a_search_and_says_so(explore):
    done = explore("numpy", "dense", "--cases", 10**8, "--seconds", 8)
    assert done.report["search"]["cut_short"] == "the time ran out"
    assert "of 100000000 draws, since the time ran out" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["numpy", "densse"], "Did you mean dense"),
        (["numpy", "dense", "--where", "unit=3"], "Did you mean units"),
        (["results:answers"], "cannot answer drawn cases"),
        (["numpy", "dense", "--out", f"{sys.executable}/found"], "found"),
    ],
)
def test_bad_usage_names_its_cause(explore, arguments, cause):
    done = explore(*arguments)
    assert done.returncode == 2 and cause in done.stderr
