"""The package works when installed outside the checkout, without any framework."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_wheel_and_a_git_url_both_give_a_working_install(tmp_path, suite):
    home = tmp_path / "un répertoire"
    subprocess.run([sys.executable, "-m", "venv", home], check=True)

    def run(program, *arguments, status=0):
        command = [home / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    run("pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    run("pip", "install", *tmp_path.glob("backproof-*.whl"))
    assert run("backproof", "list").split() == suite.ids
    assert f"numpy conforms: {len(suite.ids)} pass" in run("backproof", "check")

    # The oldest NumPy that is allowed must draw the same large cases, and measure the same scales.
    run("pip", "install", "numpy==2.0.*")
    large = ["attention/big-causal-64x257", "embedding/big-50257-rows", "optimizer/big-adamw"]
    assert "numpy conforms: 12 pass" in run("backproof", "check", "numpy", *large, "--dtype=all")

    assert "tensorflow" not in run("pip", "list")
    assert "backproof[keras]" in run("backproof", "backends")
    for command in (["check", "keras"], ["record", "lstm/basic", "--out", "mine"]):
        message = run("backproof", *command, status=2)
        assert "pip install 'backproof[keras]'" in message
        assert "Traceback" not in message

    run("pip", "uninstall", "--yes", "backproof")
    run("pip", "install", f"git+{ROOT.as_uri()}")
    assert "numpy conforms" in run("backproof", "check")
