"""Checking needs no writable install, plain path, terminal, colour or UTF-8 locale."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from reliability.mounting import can_mount, in_namespace

import backproof

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "NO_COLOR": "1"}
BACKEND = """
    import backproof

    class Mine(backproof.Backend):
        version = "naïve"

        def run(self, case, dtype):
            assert backproof.__file__.startswith(__file__.rpartition("/")[0])
            if case.id == "rnn/basic":
                raise backproof.Unsupported("pas encore écrit")
            for step in backproof.load_backend("numpy").run(case, dtype):
                yield {k: 2 * v if k == "gru/dx/x" else v for k, v in step.items()}
"""


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("locale", [ASCII, {"LC_ALL": "C.UTF-8"}], ids=["ASCII", "UTF-8"])
def test_a_read_only_install_in_an_awkward_place(copy_goldens, write, tmp_path, locale):
    site, out = tmp_path / "mes données", tmp_path / "résultats d'hier"
    shutil.copytree(Path(backproof.__file__).parent, site / "backproof")
    copy_goldens(
        "lstm/basic",
        "gru/basic",
        "rnn/basic",
        "rnn/bias0-dstate-relu",
        to=site / "backproof/goldens",
    )
    backend = write(site / "modèle à moi.py", BACKEND)
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(site), "HOME": str(site), **locale}
    if not can_mount():
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
    before = contents(site)

    def run(*arguments):
        command = [sys.executable, "-m", "backproof", *arguments]
        if can_mount():
            command = in_namespace(
                'mount --bind -o ro "$1" "$1"; cd "$1"; "${@:2}"', site, *command
            )
        done = subprocess.run(
            command,
            cwd=site,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
        said = done.stdout + done.stderr
        assert b"Traceback" not in said and b"\x1b" not in said, said.decode(errors="replace")
        assert said.isascii() or locale != ASCII
        return done.returncode

    kinds = ("json", "junit", "markdown", "html")
    files = [word for kind in kinds for word in (f"--{kind}", out / f"é.{kind}")]
    gate = ("--baseline", out / "à part.toml")
    assert run("check", f"{backend}:Mine", *gate, "--update-baseline") == 0
    assert "écrit" in gate[1].read_text(encoding="utf-8")
    gate[1].write_text("")
    assert run("check", f"{backend}:Mine", *gate, *files) == 1
    report = json.loads((out / "é.json").read_bytes())
    assert [result["status"] for result in report["results"]] == [
        "fail",
        "pass",
        "unsupported",
        "pass",
    ]
    assert (report["backend"], report["baseline"]) == (f"{backend}:Mine", str(gate[1]))
    assert run("report", out / "é.json") == 1
    assert len(list(out.iterdir())) == 5
    assert contents(site) == before
