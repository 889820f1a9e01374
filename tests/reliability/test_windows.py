"""The commands on a system without POSIX's signals, process groups, polling and locks.

This is a simulation: those names are removed from Python in the harness and in its workers.
"""

import os

import pytest

SIMULATION = """
    import os, select, signal, subprocess, sys
    import filelock  # which has a lock of its own for Windows

    for name in ("SIGHUP", "SIGPIPE"):
        delattr(signal, name)
    for name in ("killpg", "setsid", "fork", "sched_getaffinity", "set_blocking"):
        delattr(os, name)
    del select.poll, select.select
    sys.modules["fcntl"] = sys.modules["resource"] = None

    start = subprocess.Popen.__init__

    def without_descriptors(self, *arguments, **options):
        assert not options.get("pass_fds"), "pass_fds not supported on Windows"
        start(self, *arguments, **options)

    subprocess.Popen.__init__ = without_descriptors
    print("a start-up script that prints", end="")
"""
BACKEND = """
    import os, time
    from backproof.backends.numpy import NumpyBackend

    class Mine(NumpyBackend):
        def run(self, case, dtype):
            if case.id == "gru/basic":
                os._exit(0)
            if case.id == "lstm/basic":
                time.sleep(600)
            yield from super().run(case, dtype)
"""


@pytest.fixture(autouse=True)
def windows(write, monkeypatch):
    folder = write("site/sitecustomize.py", SIMULATION).parent
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "list dense",
        "show dense/basic",
        "backends",
        "init",
        "export safetensors dense/basic --out requests",
        "audit rnn/basic --jobs 1",
        "check numpy dense --in-process",
    ],
)
def test_a_command_runs(cli, command):
    done = cli(*command.split())
    assert done.returncode in (0, command.startswith("audit")), done.stderr


@pytest.mark.slow
def test_workers_survive_a_crash_and_a_hang(check, cli, write):
    write("mine.py", BACKEND)
    run = ("mine.py:Mine", "gru/basic", "lstm/basic", "rnn/basic", "--timeout=3", "--jobs=2")
    done = check(*run, "--baseline", "b.toml", "--update-baseline")
    assert [result["status"] for result in done.report["results"]] == ["crash", "timeout", "pass"]
    assert (done.returncode, cli("report", "report.json").returncode) == (0, 0)
