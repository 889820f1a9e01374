"""`backproof check`: its exit status, and what it prints and writes."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from backproof.judge.targets import targets

CASE, OTHER, GRAD = "model/dense-relu", "optimizer/momentum-inside", "head/grad/kernel"
COMMAND = [sys.executable, "-m", "backproof", "check"]
BACKENDS = """
    from backproof import OpBackend
    from backproof.backends.numpy import NumpyBackend

    class Off(NumpyBackend):
        def __init__(self, by):
            self.by = float(by)

        def run(self, case, dtype):
            for step, tensors in enumerate(super().run(case, dtype)):
                if step == 1 and case.nodes:
                    tensors["head/grad/kernel"][2, 3] += self.by
                    tensors["hidden/grad/kernel"] += 100
                yield tensors

    class Empty(OpBackend):
        pass

    class Forward(NumpyBackend):
        scope = "forward"
"""


@pytest.fixture(autouse=True)
def backends(write):
    write("my backends.py", BACKENDS)


def test_a_failure_is_located_and_its_rerun_command_reruns_it(check, suite, copy_goldens):
    folder = copy_goldens(CASE, OTHER, to="my goldens")
    settings = ["--goldens", folder, "--option", "by=0.25", "--k", "64", "--dtype", "float64"]
    done = check("my backends.py:Off", *settings, "--diagnosis-seconds", "1")
    assert done.returncode == 1
    assert f"FAIL {CASE} float64" in done.stdout
    assert re.search(r"^model +0 +1\s+optimizer +1 +0 ", done.stdout, re.MULTILINE)
    assert "does not conform: 1 pass, 1 fail" in done.stdout
    assert "tolerance overridden: k=64" in done.stdout

    golden = suite.load(CASE)
    (target,) = (t for t in targets(golden, "float64") if (t.step, t.name) == (1, GRAD))
    expected, tolerance = golden.expected[1][GRAD][2, 3], 2 * target.tolerances()[2, 3]
    line = rf"step 1: {GRAD}\[2, 3\] is (\S+), expected (\S+), tolerance (\S+) \(1 of 30 "
    printed = [float(number) for number in re.search(line, done.stdout).groups()]
    assert printed[:2] == pytest.approx([expected + 0.25, expected])
    assert printed[2] == pytest.approx(tolerance, rel=0.01, abs=0)

    (command,) = re.findall("rerun: backproof check (.*)", done.stdout)
    again = check(*shlex.split(command))
    assert again.returncode == 1
    assert again.report["results"] == done.report["results"][:1]
    assert again.report["goldens"] == str(folder)
    assert again.report["tolerance"] == {"k": 64}


def test_the_json_contract(check):
    done = check(
        "my backends.py:Off", CASE, OTHER, "--option=by=nan", "--dtype=all", "--diagnosis-seconds=1"
    )
    report = done.report
    assert (report["format"], report["backend"]) == (1, "my backends.py:Off")
    assert (report["scope"], report["tolerance"]) == ("training", {})
    counts = {"pass": 4, "fail": 3, "unsupported": 0, "error": 0, "crash": 0, "timeout": 0}
    assert report["summary"] == counts
    failed, passed = report["results"][0], report["results"][-1]
    fields = ("case", "dtype", "status", "worst", "diagnosis")
    assert [failed[field] for field in fields] == [CASE, "float32", "fail", None, None]
    assert "is nan" in failed["message"]
    assert (passed["case"], passed["dtype"], passed["status"]) == (OTHER, "bfloat16", "pass")
    assert 0 < passed["worst"] <= 1
    json.dumps(report, allow_nan=False)


def test_a_narrow_scope_and_a_plain_tolerance_are_stated(check):
    done = check("my backends.py:Forward", CASE, OTHER, "--rtol", "0.01", "--atol", "0.5")
    assert done.returncode == 0
    assert "scope: forward; tolerance overridden: rtol=0.01, atol=0.5" in done.stdout
    assert "conforms: 1 pass, 1 unsupported" in done.stdout
    assert done.report["scope"] == "forward"
    assert done.report["tolerance"] == {"rtol": 0.01, "atol": 0.5}


def test_a_backend_that_supports_nothing_gets_no_verdict(check):
    done = check("my backends.py:Empty", CASE, OTHER)
    assert (done.returncode, done.report["verdict"]) == (2, "none")
    assert "no dense op" in done.stdout
    assert "no case was compared" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nunpy"], "Did you mean numpy"),
        (["numpy", CASE, "lstm/zzz*"], "no case matches 'lstm/zzz*'"),
        ([CASE, "--dtype", "bfloat16"], "none of these cases is offered in bfloat16"),
        (["--atol", "nan"], "not finite"),
        (["--k", "1", "--rtol", "1"], "not both"),
        (["--in-process", "--jobs", "2"], "need workers"),
        (["--option", "fast"], "not KEY=VALUE"),
    ],
)
def test_bad_usage_gets_no_verdict(check, arguments, message):
    done = check(*arguments)
    assert (done.returncode, done.report) == (2, None)
    assert message in done.stderr


def test_a_closed_pipe_is_not_a_failing_backend_and_keeps_the_report(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, CASE, "--json", "report.json"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "conforms"


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(
        [*COMMAND, CASE, OTHER], stdout=theirs, stderr=theirs, env=env
    ) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux reports the end of a terminal's output
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", shown.decode())
    assert re.search(r"checking ━+ 2/2", text)
    assert "numpy conforms: 2 pass" in text
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor stays hidden"
