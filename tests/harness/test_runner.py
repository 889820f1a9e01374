"""A backend that misbehaves costs one case, and the command stops when it is told to."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

UNRULY = """
    import atexit, ctypes, os, pathlib, signal, subprocess, sys

    from backproof.backends.numpy import NumpyBackend

    def hang():
        # No signal interrupts a wait for a mutex, and the interpreter lock stays held.
        libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_mutex_init(mutex, None)
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)

    def announce(*pids):
        for pid in pids:
            pathlib.Path(f"{pid}.pid").touch()

    def spawn():
        announce(os.getpid(), subprocess.Popen(["sleep", "600"]).pid)

    def chatter():
        os.write(1, b"flood " * 50_000 + b"\\xff\\n")
        ctypes.CDLL(None).printf(b"buffered by C\\n")

    DEEDS = {
        "none": lambda: None,
        "raise": lambda: 1 / 0,
        "exit": lambda: sys.exit(0),
        "vanish": lambda: os._exit(0),
        "segfault": lambda: (print("last words"), os.kill(os.getpid(), signal.SIGSEGV)),
        "chatter": chatter,
        "spawn": spawn,
        "hang": lambda: (spawn(), hang()),
        "hang-alone": lambda: (announce(os.getpid()), hang()),
        "hang-at-exit": lambda: atexit.register(DEEDS["hang"]),
        "chdir": lambda: os.chdir("elsewhere"),
        "parent": lambda: pathlib.Path("parent").write_text(str(os.getppid())),
    }

    class Unruly(NumpyBackend):
        def __init__(self, **deeds):
            self.deeds = deeds

        def run(self, case, dtype):
            DEEDS[self.deeds[case.id]]()
            yield from super().run(case, dtype)
"""


@pytest.fixture
def misbehave(suite, write):
    """The arguments of a check in which the backend does one deed in each case."""
    write("unruly.py", UNRULY)

    def arguments(*deeds):
        ids = suite.select(["model/*classic*"])[: len(deeds)]
        options = [f"--option={id}={deed}" for id, deed in zip(ids, deeds, strict=True)]
        return ["unruly.py:Unruly", *ids, *options]

    return arguments


@pytest.fixture
def announced(tmp_path):
    """The processes that the backend has named so far. None outlives the test."""

    def pids():
        return [int(path.stem) for path in tmp_path.glob("*.pid")]

    yield pids
    for pid in filter(alive, pids()):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def start(tmp_path):
    started = []

    def run(*arguments):
        # A test run in the background would pass on an ignored SIGINT.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        command = [sys.executable, "-m", "backproof", "check", *arguments]
        started.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
        signal.signal(signal.SIGINT, before)
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


def alive(pid):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def statuses(done):
    return [result["status"] for result in done.report["results"]]


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_misdeed_costs_one_case(check, misbehave, jobs):
    deeds = misbehave("raise", "exit", "vanish", "segfault", "chatter", "none")
    done = check(*deeds, "--jobs", jobs)
    assert done.returncode == 1
    assert statuses(done) == ["error", "error", "crash", "crash", "pass", "pass"]
    raised, exited, vanished, killed, chatty, quiet = done.report["results"]
    assert "ZeroDivisionError" in raised["message"]
    assert "unruly.py" in raised["output"]
    assert "SystemExit" in exited["message"]
    assert "exited with status 0" in vanished["message"]
    assert "SIGSEGV" in killed["message"]
    assert "last words" in killed["output"]
    assert chatty["output"].endswith("buffered by C\n")
    assert len(chatty["output"]) < 20_000
    assert quiet["output"] == ""
    assert "flood" not in done.stdout + done.stderr


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_hang_costs_one_case_and_leaves_no_process(check, misbehave, announced, jobs):
    done = check(*misbehave("hang", "spawn", "none"), "--timeout", 2, "--jobs", jobs)
    assert (done.returncode, statuses(done)) == (1, ["timeout", "pass", "pass"])
    assert len(announced()) == 4
    wait_until(lambda: not any(map(alive, announced())))


@linux_only
@pytest.mark.parametrize(
    ("number", "deeds"),
    [
        (signal.SIGINT, ["hang"]),
        (signal.SIGTERM, ["hang", "hang"]),
        (signal.SIGINT, ["hang-at-exit"]),
    ],
)
def test_a_signal_stops_a_hang_and_leaves_no_process(start, misbehave, announced, number, deeds):
    process = start(*misbehave(*deeds), f"--jobs={len(deeds)}")
    wait_until(lambda: len(announced()) == 2 * len(deeds))
    assert all(map(alive, announced()))
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert process.stderr.read().splitlines()[-1] == "interrupted"
    wait_until(lambda: not any(map(alive, announced())))


@linux_only
def test_a_hanging_worker_dies_with_a_killed_harness(start, misbehave, announced):
    process = start(*misbehave("hang-alone"))
    wait_until(announced)
    process.kill()
    wait_until(lambda: not any(map(alive, announced())))


@linux_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_hang_in_process(start, misbehave, announced, number):
    process = start(*misbehave("hang-alone"), "--in-process")
    wait_until(announced)
    process.send_signal(number)
    assert process.wait(30) == -number


def test_in_process_uses_no_worker(check, misbehave, copy_goldens, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    copy_goldens("model/*classic*")
    deeds = misbehave("parent", "raise", "exit", "chdir", "none")
    done = check(*deeds, "--in-process", "--goldens", "goldens")
    assert (done.returncode, statuses(done)) == (1, ["pass", "error", "error", "pass", "pass"])
    assert (tmp_path / "parent").read_text() == str(os.getpid())


def test_a_backend_that_dies_while_loading_gets_no_verdict(check, write):
    write("dying.py", "import os; print('no device'); os._exit(0)")
    done = check("dying.py:Any")
    assert (done.returncode, done.report) == (2, None)
    assert "did not start" in done.stderr
    assert "no device" in done.stderr
