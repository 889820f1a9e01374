"""The gate as a CI job uses it: baselines, shards, merging, --against and the pytest plugin."""

import json
import subprocess
import sys

import pytest

PATCHY = """
    import backproof

    class Patchy(backproof.Backend):
        supported_features = ("*",)

        def run(self, case, dtype):
            if case.id == "gru/basic":
                raise backproof.Unsupported("no gru")
            for tensors in backproof.load_backend("numpy").run(case, dtype):
                if case.id == "lstm/basic":
                    tensors["lstm/dx/x"] = -tensors["lstm/dx/x"]
                yield tensors

    class Mute(backproof.Backend):
        def run(self, case, dtype):
            return ({} for step in case.steps)
"""
BASELINE = """
    [[expect]]
    cases = "gru/basic"
    status = "unsupported"
    reason = "later"

    [[expect]]
    cases = "lstm/basic"
    status = "fail"
    reason = "a sign"
"""


@pytest.fixture(autouse=True)
def patchy(write):
    write("patchy.py", PATCHY)


def statuses(report):
    return {result["case"]: result["status"] for result in report["results"]}


@pytest.mark.slow
def test_a_baseline_is_written_met_and_then_outgrown(check):
    gated = ("*/basic", "--baseline", "b.toml")
    assert check("patchy.py:Patchy", *gated, "--update-baseline").returncode == 0
    met = check("patchy.py:Patchy", *gated)
    assert (met.returncode, statuses(met.report)["lstm/basic"]) == (0, "fail")
    fixed = check("numpy", *gated)
    assert (fixed.returncode, fixed.stdout.count("now passes")) == (1, 2)


@pytest.mark.slow
def test_shards_merge_into_the_whole_run_and_none_may_be_missing(cli, check, tmp_path):
    run = ("patchy.py:Patchy", "*/basic", "optimizer/sgd*")
    whole = check(*run).report
    for index in (1, 2, 3):
        cli("check", *run, "--shard", f"{index}/3", "--json", f"{index}.json")
    assert cli("report", "3.json", "1.json", "2.json", "--json", "all.json").returncode == 1
    assert json.loads((tmp_path / "all.json").read_text()) == whole

    for names, cause in [
        (["1.json", "3.json"], "shard 2/3"),
        (["all.json", "all.json"], "both have"),
        (["patchy.py"], "is not a report"),
    ]:
        done = cli("report", *names)
        assert (done.returncode, cause in done.stderr) == (2, True)

    cli("check", "numpy", "*/basic", "--json", "numpy.json")
    rows = [row.split() for row in cli("report", "numpy.json", "all.json").stdout.splitlines()]
    assert ["passed", "numpy", "patchy.py:Patchy"] in rows
    assert ["lstm", "1/1", "0/1"] in rows


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1"])
def test_a_bad_shard_is_no_verdict(cli, shard):
    assert cli("check", "numpy", "lstm/basic", "--shard", shard).returncode == 2


@pytest.mark.slow
def test_against_compares_the_backends_with_each_other(check):
    same = check("patchy.py:Patchy", "*/basic", "--against", "patchy.py:Patchy")
    assert (same.returncode, statuses(same.report)["lstm/basic"]) == (0, "pass")
    other = check("numpy", "*/basic", "--against", "patchy.py:Patchy")
    assert other.returncode == 1
    assert statuses(other.report).items() >= {
        ("gru/basic", "unsupported"),
        ("lstm/basic", "fail"),
        ("rnn/basic", "pass"),
    }
    assert "--against patchy.py:Patchy" in other.stdout
    assert check("patchy.py:Mute", "rnn/basic", "--against", "patchy.py:Mute").returncode == 1


@pytest.fixture
def run_pytest(write, tmp_path):
    def run(arguments, *flags):
        write("test_it.py", f"import backproof\ntest_it = backproof.conformance_tests({arguments})")
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *flags]
        # From another folder, since paths are found beside the test file.
        (tmp_path / "elsewhere").mkdir(exist_ok=True)
        return subprocess.run(
            [*command, "../test_it.py"], cwd=tmp_path / "elsewhere", capture_output=True, text=True
        )

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "more", "flags", "status", "said"),
    [
        ("patchy.py:Patchy", "", [], 1, "1 failed, 1 passed, 1 skipped"),
        ("patchy.py:Patchy", "", ["-k", "lstm"], 1, "rerun: backproof check"),
        ("patchy.py:Patchy", "", ["-k", "gru", "-n", "2"], 2, "no verdict"),
        ("patchy.py:Patchy", "dtypes='all'", ["-k", "rnn and float16"], 0, "2 passed"),
        ("patchy.py:Patchy", "baseline='b.toml'", ["-n", "2"], 0, "1 passed, 2 xfailed"),
        ("numpy", "baseline='b.toml'", [], 1, "now passes"),
        ("patchy.py:Mute", "baseline='b.toml'", ["-k", "gru"], 1, "expects unsupported"),
        ("patchy.py:Patchy", "baseline='dead.toml'", [], 1, "matches no case in the suite"),
        ("numpy", "baseline='none.toml'", [], 2, "there is no baseline"),
        ("nunpy", "", [], 1, "Did you mean numpy"),
    ],
)
def test_the_pytest_plugin(run_pytest, write, backend, more, flags, status, said):
    write("b.toml", BASELINE)
    write("dead.toml", BASELINE.replace('"gru/basic"', '["gru/basic", "gru/gone"]'))
    done = run_pytest(f"{backend!r}, 'rnn/basic', 'lstm/basic', 'gru/basic', {more}", *flags)
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout


@pytest.mark.slow
def test_one_backend_does_not_vouch_for_another_that_compared_nothing(run_pytest):
    second = "test_idle = backproof.conformance_tests('patchy.py:Patchy', 'gru/basic'"
    done = run_pytest(f"'numpy', 'gru/basic'); {second}")
    assert (done.returncode, "test_idle: no verdict" in done.stdout) == (2, True)


@pytest.mark.parametrize("target", ["b.toml", "patchy.py", "./r.html", "-"])
def test_a_report_overwrites_nothing_that_the_run_uses(cli, write, tmp_path, target):
    write("b.toml", BASELINE)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    flags = ["--baseline", "b.toml", "--html", "r.html", "--json", target]
    assert cli("check", "patchy.py:Patchy", "rnn/basic", *flags).returncode == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_plugin_loads_nothing_else():
    code = (
        "import sys, pytest; before = set(sys.modules); import backproof.testing.plugin; "
        "print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["backproof", "backproof.testing", "backproof.testing.plugin"]


def test_init_overwrites_nothing(cli, write, tmp_path):
    mine = write("my_backend.py", "mine")
    done = cli("init")
    assert (done.returncode, "my_backend.py already exists" in done.stderr) == (2, True)
    assert mine.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my_backend.py", "patchy.py"]
