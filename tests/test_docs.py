"""The manual's examples are run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from backproof.faults import FAULTS
from backproof_gen import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *ROOT.glob("CONTRIBUTING.md")]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    command = ["bash", "-ec", script]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def follow(name, folder):
    """Save each block that starts with a file's name, and run each shell block."""
    ran = 0
    for language, text in blocks(ROOT / "docs" / name):
        if saved := re.match(r"# (\w+\.py)\n", text):
            (folder / saved[1]).write_text(text)
        elif language == "sh":
            done = shell(text, folder)
            assert done.returncode == 0, text + done.stdout[-3000:] + done.stderr
            ran += 1
    assert ran


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "explore.md",
        "backends.md",
        "cases.md",
        "ci.md",
        "page.md",
        "exchange.md",
        "importing.md",
        "optimizers.md",
    ],
)
def test_the_commands_of_a_page_succeed(tmp_path, name):
    follow(name, tmp_path)
    if any(tmp_path.glob("test_*.py")):
        assert shell("pytest -q", tmp_path).returncode == 0


@pytest.mark.slow
def test_the_tutorial_ends_in_a_gate_that_catches_a_bug(tmp_path):
    follow("tutorial.md", tmp_path)
    assert len((tmp_path / "my_backend.py").read_text().splitlines()) < 50

    workflow = (tmp_path / ".github/workflows/backproof.yml").read_text()
    job = "GITHUB_STEP_SUMMARY=summary.md; " + " ".join(
        workflow.split(">-")[1].split("- uses")[0].split()
    )
    assert shell(job, tmp_path).returncode == 0
    assert "meets its baseline" in (tmp_path / "summary.md").read_text()

    kernel = tmp_path / "kernel.py"
    kernel.write_text(kernel.read_text().replace("dz @ w_hh, dc * f", "0 * dh, 0 * dc"))
    named = shell("backproof check my_backend.py:Mine lstm", tmp_path).stdout
    assert "FINDING bptt-truncated-to-one-step" in named
    done = shell("pytest -q -k basic", tmp_path)
    assert (done.returncode, "lstm/dx/x" in done.stdout) == (1, True)


TAGGER = """
import keras, numpy as np
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)], name="live")
model.compile(keras.optimizers.SGD(0.1), "mse")
model.save("tagger.keras")
x, y = np.random.rand(5, 4), np.random.rand(5, 3)
np.savez("batch.npz", x=x, y=y)
"""


@pytest.mark.slow
def test_a_model_is_recorded_as_the_manual_shows(tmp_path):
    (code,) = [text for kind, text in blocks(ROOT / "docs/own-models.md") if kind == "python"]
    (tmp_path / "live.py").write_text(TAGGER + code)
    done = shell("python live.py; backproof init", tmp_path)
    assert done.returncode == 0, done.stderr
    follow("own-models.md", tmp_path)
    listed = shell("backproof list --goldens my_goldens", tmp_path).stdout.split()
    assert listed == ["model/live", "model/tagger"]


@pytest.mark.slow
def test_the_failure_in_the_readme_is_real(tmp_path):
    (text,) = [text for language, text in blocks(ROOT / "README.md") if language == "console"]
    command, *shown = text.splitlines()
    printed = shell(command.removeprefix("$ "), tmp_path).stdout.splitlines()
    assert [line for line in shown if line not in printed] == []


@pytest.mark.slow
def test_the_readme_checks_an_rms_norm_and_catches_one_wrong_term(tmp_path):
    code = next(text for language, text in blocks(ROOT / "README.md") if language == "python")
    assert len([line for line in code.splitlines() if line]) == 5
    (tmp_path / "rms_norm.py").write_text((ROOT / "examples/rms_norm.py").read_text())
    absent = "import sys; sys.modules |= dict.fromkeys(['tensorflow', 'keras', 'jax', 'pytest'])\n"
    broken = """
import inspect, rms_norm
exec(inspect.getsource(rms_norm).replace("g - n * ", "g - 0 * "))
backproof.torch.check(RMSNorm.apply, reference=plain, inputs=inputs, dtypes="bfloat16")
"""
    (tmp_path / "first.py").write_text(f"{absent}{code}print('passed'){broken}")
    done = shell("python first.py", tmp_path)
    assert done.stdout == "passed\n", done.stderr
    assert "it fails in bfloat16" in done.stderr
    assert "the backward pass, first in RMSNorm/dx/x" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", [text for kind, text in blocks(ROOT / "docs/functions.md") if kind == "python"]
)
def test_an_example_of_a_function_passes(code):
    *setup, call = code.splitlines()
    exec("\n".join([*setup, f"report = {call}"]), names := {})
    assert names["report"].verdict == "conforms"


def test_the_docs_count_the_cases_and_faults(suite):
    text = (ROOT / "README.md").read_text()
    claimed = int(re.search(r"\*\*Cases:\*\* over ([\d,]+),", text)[1].replace(",", ""))
    assert claimed < len(suite.ids) < 1.1 * claimed
    claimed = int(re.search(r"`--large` adds over (\d+)", text)[1])
    assert claimed < len(suite.large.ids) < 1.2 * claimed
    assert f"| Ours, float32 | {len(FAULTS)} |" in (ROOT / "docs/power.md").read_text()


def test_the_reference_is_what_the_declarations_give():
    assert (ROOT / "docs/reference.md").read_text() == reference.page(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
