"""Every real framework gives the results that its baseline lists, and no others."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
from benchmarks import support
from covering import covering
from msgspec.structs import replace

from backproof.gate.baseline import read_baseline
from backproof.gate.verdict import Gate
from backproof.interface.registry import registered
from backproof.reports.json_report import read_report
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.store.suite import Suite

ROOT = Path(__file__).parents[1]
FRAMEWORKS = [name for name, point in registered().items() if point.extras]
# These adapters have no later ops, and so show that a backend which stands still stays green.
KEPT_AT = {name: 6 for name in FRAMEWORKS if name.startswith(("paddle", "onnxruntime"))}
FINDINGS = (ROOT / "docs/findings.md").read_text()
HEADINGS = re.findall(r"^### (.*)", FINDINGS, re.MULTILINE)
# test_examples.py runs the findings that are in JavaScript.
SECTIONS = [section for section in FINDINGS.split("\n## ")[1:] if "```js" not in section]
# CI lacks these packages, so benchmarks/third_party.py runs their findings.
SECTIONS = [section for section in SECTIONS if not section.startswith("Packages from PyPI")]
FORK_EACH = """
import multiprocessing
for code in snippets:
    process = multiprocessing.get_context("fork").Process(target=exec, args=(code, {}))
    process.start()
    process.join()
    assert process.exitcode == 0, code
"""


def baseline(name):
    return ROOT / "tests/baselines" / f"{name}.toml"


def declined(name):
    """The cases that a backend's baseline lists as anything but a wrong number."""
    gate = Gate(read_baseline(baseline(name)), Suite().all_ids)
    entries = (entry for entry, _ in gate.baseline.entries if entry.status != ("fail",))
    return {id for entry in entries if "float32" in entry.dtypes for id in gate.cases(entry)}


def cover(name):
    suite = Suite()
    known = {id for id in suite.ids if suite.editions.of(id) <= KEPT_AT.get(name, math.inf)}
    return covering(sorted(known - declined(name)))


LARGE = [
    "attention/big-causal-64x257",
    "dense/big-sum-rows",
    "conv/big-resnet-3x3",
    "optimizer/big-adamw",
    "lstm/big-1027-units",
    "embedding/big-repeats-700",
    "model/big-softmax-50257",
]
# `make matrix` runs every case in every dtype. Here the slower frameworks get a part.
RUNS = [
    ("torch", lambda: ["--dtype=float32", "--dtype=bfloat16"]),
    ("torch", lambda: ["model", "weightless", *cover("torch"), "--option=mode=graph"]),
    ("torch", lambda: ["dense/basic", *LARGE, "--dtype=float32", "--dtype=bfloat16"]),
    ("jax", lambda: ["dense/basic", *LARGE[:4], "--dtype=bfloat16"]),
    # These two differ from `torch` only in their optimizers.
    ("torch-foreach", lambda: ["optimizer"]),
    ("torch-fused", lambda: ["optimizer", "--dtype=all"]),
    ("torch-compile", lambda: ["rope/interleaved", "loss/cross-entropy-ignored", "lstm/basic"]),
    ("jax", lambda: cover("jax")),
    ("jax", lambda: ["--quick", "--dtype=float64", "--dtype=float16", "--dtype=bfloat16"]),
    # In float64, `record --check` runs Keras on cases that cover every option.
    ("keras", lambda: ["--quick", "--dtype=float32", "--dtype=bfloat16"]),
    ("onnxruntime", lambda: ["--dtype=all"]),
    ("paddle", lambda: cover("paddle")),
    ("paddle-static", lambda: ["--quick"]),
    ("paddle-merged", lambda: ["optimizer", "--dtype=all"]),
    ("paddle-placement", lambda: ["sharded"]),
]


def test_every_framework_is_run():
    assert {name for name, _ in RUNS} == set(FRAMEWORKS)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments"), RUNS, ids=[name for name, _ in RUNS])
def test_a_framework_meets_its_baseline(cli, monkeypatch, suite, tmp_path, name, arguments):
    # Source positions in a program, for debuggers, take a seventh of JAX's time.
    monkeypatch.setenv("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    # glibc then fills new memory with this byte, so a result that rests on what an uninitialised
    # buffer happened to hold differs from its baseline on every machine, not on some.
    monkeypatch.setenv("MALLOC_PERTURB_", "165")
    # Inductor's cache gives wrong results if it was filled under another vector width.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    done = cli("check", name, *arguments(), "--baseline", baseline(name), "--json", "report.json")
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]

    report = read_report(tmp_path / "report.json")
    assert report.left_out == 0 or report.edition == KEPT_AT[name]
    if name == "torch-compile":  # The first release did not have it.
        return
    first = [result for result in report.results if suite.editions.of(result.case) == 1]
    released = Gate(
        read_baseline(ROOT / f"tests/compatibility/0.1/baselines/{name}.toml"), suite.ids
    )
    assert released.apply(replace(report, results=first)).verdict == "conforms"


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_every_listed_failure_is_a_documented_finding(name):
    for entry, _ in read_baseline(baseline(name)).entries:
        if entry.status != ("unsupported",):
            assert any(heading in entry.reason for heading in HEADINGS), entry.reason


@pytest.mark.slow
@pytest.mark.parametrize("section", SECTIONS, ids=lambda text: text.split()[0])
def test_each_finding_reproduces_without_backproof(monkeypatch, tmp_path, section):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    snippets = re.findall(r"^```python\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    assert len(snippets) == section.count("\n### ")
    assert all("assert" in code and "backproof" not in code for code in snippets)
    # Each gets a process of its own, forked after the imports, which take seconds.
    imports = {
        line for code in snippets for line in code.splitlines() if line.startswith("import ")
    }
    script = "\n".join([*sorted(imports), f"snippets = {snippets!r}", FORK_EACH])
    done = subprocess.run(
        [sys.executable, "-"], input=script, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_only_a_case_that_ran_and_passed_confirms_its_golden(suite, write):
    path = write(
        "b.toml", '[[expect]]\ncases = "gru/basic"\nstatus = "fail"\nreason = ""\nstrict = false'
    )
    statuses = {"gru/basic": "pass", "lstm/basic": "pass", "rnn/basic": "error"}
    results = [Result(id, "float32", status) for id, status in statuses.items()]
    report = Report(backend="other", scope="training", baseline=str(path), results=results)
    assert f"1 of the {len(suite.ids)} goldens" in support.page([report], suite)
