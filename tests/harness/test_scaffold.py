"""The workflow and the test file that `backproof init` writes."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from backproof.tensors.dtypes import DTYPES

COMMIT = {"vcs_info": {"vcs": "git", "commit_id": "0123abc", "requested_revision": "main"}}
WORKFLOW = ".github/workflows/backproof.yml"


@pytest.fixture
def install(write, tmp_path, monkeypatch):
    """Make backproof look as if pip had installed it from an origin, also to child processes."""

    def run(origin):
        write("site/backproof-0.dist-info/METADATA", "Name: backproof\nVersion: 0\n")
        if origin:
            text = origin if isinstance(origin, str) else json.dumps(origin)
            write("site/backproof-0.dist-info/direct_url.json", text)
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)

    return run


def filled():
    from backproof.scaffold.workflow import fill_workflow

    return fill_workflow((files("backproof.scaffold") / "templates/workflow.yml").read_text())


def steps(workflow):
    found = yaml.safe_load(workflow)["jobs"]["conformance"]["steps"]
    return {step.get("name") or step["uses"]: step for step in found}


def run_step(step, folder, before=""):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}
    command = ["bash", "-ec", before + step["run"]]
    return subprocess.run(
        command, cwd=folder, env=environment | step.get("env", {}), capture_output=True, text=True
    )


def pip_arguments(workflow, folder):
    """Run the install step with a `pip` that only prints its arguments."""
    return run_step(
        steps(workflow)["Install backproof"], folder, 'pip() { printf "%s\\n" "$@"; }; '
    )


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "https://me:secret@a.example/b", **COMMIT}, "git+https://a.example/b@0123abc"),
        ({"url": "https://token@a.example:81/b", **COMMIT}, "git+https://a.example:81/b@0123abc"),
        ({"url": "ssh://git@a.example/b.git", **COMMIT}, "git+ssh://git@a.example/b.git@0123abc"),
        (
            {"url": "https://a.example/b", "subdirectory": "c/d", **COMMIT},
            "git+https://a.example/b@0123abc#subdirectory=c/d",
        ),
        (
            {"url": "https://a.example/b%2B1.whl", "archive_info": {"hashes": {"sha256": "ff"}}},
            "https://a.example/b%2B1.whl#sha256=ff",
        ),
        (
            {"url": 'https://a.example/" ${{x}}$(y)\\', "archive_info": {}},
            "https://a.example/%22%20%24%7B%7Bx%7D%7D%24%28y%29%5C",
        ),
    ],
)
def test_the_workflow_installs_what_is_installed_here(install, tmp_path, origin, source):
    install(origin)
    assert pip_arguments(filled(), tmp_path).stdout.splitlines() == ["install", source]


@pytest.mark.parametrize(
    "origin",
    [
        None,
        "{cut short",
        {"url": "file:///somewhere/backproof", "dir_info": {}},
        {"url": "file:///somewhere/backproof", **COMMIT},
        {"url": "https://a.example/b.whl?token=secret", "archive_info": {}},
    ],
)
def test_without_a_public_url_the_workflow_stops_and_says_what_to_write(install, tmp_path, origin):
    install(origin)
    done = pip_arguments(filled(), tmp_path)
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert f"set SOURCE in {WORKFLOW}" in done.stderr


@pytest.mark.slow
def test_init_writes_a_gate_for_all_dtypes_that_forks_can_run(install, cli, tmp_path):
    install({"url": "https://a.example/b", **COMMIT})
    assert cli("init").returncode == 0
    workflow = (tmp_path / WORKFLOW).read_text()
    assert "${{" not in workflow  # A fork's pull request gets neither variables nor secrets.
    assert "git+https://a.example/b@0123abc" in pip_arguments(workflow, tmp_path).stdout

    one_family = {"run": steps(workflow)["Check the backend"]["run"] + " dense"}
    assert run_step(one_family, tmp_path).returncode == 0
    collect = {"run": "pytest -q --collect-only -k dense test_conformance.py"}
    for listed in (tmp_path / "backproof.xml").read_text(), run_step(collect, tmp_path).stdout:
        assert set(re.findall(r"\b(b?float\d\d)[\]\"]", listed)) == set(DTYPES)


def test_no_action_is_from_before_node_24():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "upload-artifact": 6}
    template = (files("backproof.scaffold") / "templates/workflow.yml").read_text()
    used = dict(re.findall(r"uses: actions/(\S+)@v(\d+)", template))
    assert all(int(used[name]) >= major for name, major in first_on_node_24.items())


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
@pytest.mark.parametrize("origin", [None, {"url": "https://a.example/${{x}}", **COMMIT}])
def test_actionlint_accepts_the_workflow(install, origin):
    install(origin)
    done = subprocess.run(["actionlint", "-"], input=filled(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
