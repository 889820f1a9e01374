"""Every real framework gives the results that its baseline lists, and no others."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from benchmarks import confirmation

from backproof.gate.baseline import read_baseline
from backproof.interface.registry import registered

ROOT = Path(__file__).parents[1]
FRAMEWORKS = [name for name, point in registered().items() if point.extras]
FINDINGS = (ROOT / "docs/findings.md").read_text()
HEADINGS = re.findall(r"^### (.*)", FINDINGS, re.MULTILINE)
# test_examples.py runs the findings that are in JavaScript.
SECTIONS = [section for section in FINDINGS.split("\n## ")[1:] if "```js" not in section]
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


RUNS = {
    # `record --check` runs all of Keras in float64, and its 16-bit runs are slow.
    "keras": ["--dtype float32", "--quick --dtype float16 --dtype bfloat16"],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"),
    [(name, flags) for name in FRAMEWORKS for flags in RUNS.get(name, ["--dtype all"])],
)
def test_a_framework_meets_its_baseline(cli, monkeypatch, name, flags):
    # Source positions in a program, for debuggers, take a seventh of JAX's time.
    monkeypatch.setenv("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    done = cli("check", name, *flags.split(), "--baseline", baseline(name), timeout=3000)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_every_listed_failure_is_a_documented_finding(name):
    for entry, _ in read_baseline(baseline(name)).entries:
        if entry.status != ("unsupported",):
            assert any(heading in entry.reason for heading in HEADINGS), entry.reason


@pytest.mark.slow
@pytest.mark.parametrize("section", SECTIONS, ids=lambda text: text.split()[0])
def test_each_finding_reproduces_without_backproof(section):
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


def test_the_docs_give_the_present_confirmation_figures():
    assert confirmation.table() in (ROOT / "docs/frameworks.md").read_text()
