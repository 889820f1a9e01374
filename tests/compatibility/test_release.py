"""What users made with release 0.1 keeps working. Never change its files; add a later release's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from compatibility import promises
from safetensors import safe_open
from safetensors.numpy import load_file

from backproof import load_backend
from backproof.exchange.export import export_requests
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.case import spec_of
from backproof.reports.json_report import read_report, to_json
from backproof.store.suite import Suite
from backproof_gen.collection import cases_from_script

RELEASE = Path(__file__).parent / "0.1"
GOLDENS = Suite(RELEASE / "goldens")
REQUEST = "lstm/basic.float32.request.safetensors"


def status(backend, golden, dtype):
    return judge(golden, replay(load_backend(backend), golden.case, dtype), dtype).status


def assert_keeps(new, old):
    """Objects may gain fields, but lose or change none."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_keeps(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_keeps(*pair)
    else:
        np.testing.assert_array_equal(new, old, strict=True)


def test_no_public_name_has_gone():
    promised = promises.promised()
    assert "case lstm/basic" in promised
    assert not promised - promises.current()


def test_every_op_and_edition_is_on_record():
    """Or its later options would be no features, and it could gain cases unseen."""
    recorded = {line for line in promises.current() if line.startswith(("original", "edition"))}
    assert not [*promises.new_originals(), *(recorded - promises.promised())], "run `make docs`"


@pytest.mark.parametrize("id", GOLDENS.ids)
def test_a_golden(id):
    golden = GOLDENS.load(id)
    assert {status("numpy", golden, dtype) for dtype in golden.dtypes} == {"pass"}


def test_the_report():
    report = read_report(RELEASE / "report.json")
    assert (report.verdict, len(report.failures), len(report.findings)) == ("fails", 3, 1)
    assert_keeps(json.loads(to_json([report])), json.loads((RELEASE / "report.json").read_text()))


def test_the_request_is_still_what_a_runner_gets(tmp_path):
    def contents(path):
        with safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["backproof"]), load_file(path)

    export_requests(GOLDENS, ["lstm/basic"], ["float32"], tmp_path, with_expected=False)
    assert_keeps(*(list(contents(folder / REQUEST)) for folder in (tmp_path, RELEASE / "exchange")))


def test_the_response():
    assert status(f"results:{RELEASE}/exchange", GOLDENS.load("lstm/basic"), "float32") == "pass"


def test_the_script_gives_the_case_that_was_recorded_from_it():
    ((id, case),) = cases_from_script(RELEASE / "my_cases.py").items()
    golden = Suite(RELEASE / "my_goldens").load(id)
    assert spec_of(case) == spec_of(golden.case)
    assert_keeps(*([c.initial, *(s.tensors for s in c.steps)] for c in (case, golden.case)))
    assert status(f"{RELEASE}/my_backend.py:Mine", golden, "float32") == "pass"


@pytest.mark.slow
def test_the_backends_and_the_baseline_at_the_command_line(check, cli, tmp_path):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    gate = ("--goldens", "goldens", "--baseline", "baseline.toml", "--dtype", "all")
    done = check("my_backend.py:Mine", *gate)
    assert (done.returncode, done.report["summary"]["pass"]) == (0, 2)
    done = check("my_backend.py:Scaled", "--goldens", "goldens", "--option", "factor=2")
    old = json.loads((RELEASE / "report.json").read_text())
    assert (done.returncode, done.report["summary"]) == (1, old["summary"])
    done = cli("report", RELEASE / "report.json", "--html", "report.html")
    assert (done.returncode, "scaled by 2" in done.stdout) == (1, True)
