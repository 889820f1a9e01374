"""`cmd:` under simulations of what differs on Windows."""

import select
import shlex
import shutil
import subprocess
import sys

import pytest

from backproof import load_backend
from backproof.interface.replay import replay


def run(suite, code):
    backend = load_backend(f"cmd:{shlex.join([sys.executable, '-c', code])}")
    return replay(backend, suite.load("model/dense-relu").case, "float32")


def test_no_pipe_is_polled(suite, monkeypatch, capsys):
    def sockets_only(*_):
        raise OSError("[WinError 10038] not a socket")

    monkeypatch.setattr(select, "select", sockets_only)
    monkeypatch.delattr(select, "poll", raising=False)
    done = run(suite, r"import sys; sys.stdout.write('x' * 300_000 + '\r\nwhy\r\n'); sys.exit(77)")
    assert (done.status, done.message) == ("unsupported", "why")
    assert capsys.readouterr().err.split() == ["x" * 300_000, "why"]


@pytest.mark.parametrize(
    ("platform", "command", "words"),
    [
        ("win32", r"build\run.exe C:\data\new", [r"build\run.exe", r"C:\data\new"]),
        (
            "win32",
            r'"C:\My Tools\run" "\\host\a b\" #',
            [r"C:\My Tools\run", "\\\\host\\a b\\", "#"],
        ),
        ("linux", r"./my\ run 'a b' #", ["./my run", "a b", "#"]),
    ],
)
def test_a_backslash_escapes_except_on_windows(monkeypatch, platform, command, words):
    load_backend(f"cmd:{sys.executable}")  # imports all that is needed, as on this platform
    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr(sys, "platform", platform)
    assert load_backend(f"cmd:{command}").words == words


def test_an_access_violation_is_a_crash(suite, monkeypatch):
    class Violating(subprocess.Popen):
        def wait(self, timeout=None):
            super().wait(timeout)
            self.returncode = 0xC0000005
            return self.returncode

    monkeypatch.setattr(subprocess, "Popen", Violating)
    assert run(suite, "pass").status == "crash"
