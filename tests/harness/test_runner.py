"""A backend that misbehaves costs one case, and the command stops when it is told to."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from backproof.runner.session import Session

UNRULY = """
    import atexit, ctypes, os, pathlib, signal, subprocess, sys, time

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

    def unblock():
        os.set_blocking(1, False)
        try:
            while True:
                os.write(1, b"x" * 2**20)
        except BlockingIOError:
            pass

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
        "leak": lambda: os.environ.update(LEAKED="1"),
        "overflow": lambda: "LEAKED" in os.environ and os._exit(3),
        "uninstall": lambda: (pathlib.Path("unruly.py").unlink(missing_ok=True), os._exit(3)),
        "slow": lambda: time.sleep(600),
        "nap": lambda: time.sleep(2),
        "unblock": unblock,
        "wrapped": lambda: announce(subprocess.Popen(["sleep", "600"], process_group=0).pid),
        "arrow": lambda: print("\\u2192"),
        "rant": lambda: {}["x" * 10**6],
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


def test_a_crash_is_tried_again_in_a_fresh_worker(check, misbehave):
    done = check(*misbehave("leak", "overflow", "vanish", "none"))
    assert (done.returncode, statuses(done)) == (1, ["pass", "crash", "crash", "pass"])
    _, piled_up, alone, _ = (result["message"] for result in done.report["results"])
    assert "The case alone does not cause it" in piled_up
    assert "The case alone causes it" in alone


@pytest.mark.slow
def test_a_time_out_on_a_first_call_points_to_the_warm_up(check, misbehave):
    done = check(*misbehave("slow", "none", "slow"), "--timeout", 2)
    advised = ["raise --timeout" in result["message"] for result in done.report["results"]]
    assert (statuses(done), advised) == (["timeout", "pass", "timeout"], [True, False, False])


def test_a_backend_can_print_anything_in_an_ascii_locale(check, misbehave):
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = check(*misbehave("arrow"), env=os.environ | locale)
    assert (done.returncode, done.report["results"][0]["output"]) == (0, "\u2192\n")


def test_a_crash_stands_even_if_the_backend_never_loads_again(check, misbehave):
    done = check(*misbehave("uninstall"))
    assert (done.returncode, statuses(done)) == (1, ["crash"])
    assert "could not be tried again" in done.stdout


@linux_only
def test_unusual_habits_neither_fail_a_case_nor_leave_a_process(check, misbehave, announced):
    assert statuses(check(*misbehave("unblock", "unblock", "wrapped"))) == ["pass"] * 3
    assert announced()
    wait_until(lambda: not any(map(alive, announced())))


def test_a_huge_exception_is_shortened(check, misbehave):
    done = check(*misbehave("rant"))
    assert "KeyError" in done.stdout
    assert len(done.stdout) < 10_000
    assert len(json.dumps(done.report)) < 20_000


def assert_incomplete(cli, tmp_path, passes, cause):
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["summary"]["pass"]) == ("none", passes)
    done = cli("report", "report.json")
    assert done.returncode == 2
    assert "the run is incomplete" in done.stdout and cause in done.stdout


def test_a_worker_that_cannot_restart_loses_no_result(check, cli, misbehave, tmp_path):
    assert check(*misbehave("none", "none", "uninstall", "none")).returncode == 2
    assert_incomplete(cli, tmp_path, 2, "there is no file unruly.py")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_bad_golden_loses_no_result(check, cli, copy_goldens, write, tmp_path, jobs):
    last = max(copy_goldens("dense/*").glob("*/*.h5"), key=lambda path: path.stem)
    last.write_bytes(last.read_bytes()[:-1])
    baseline = write("b.toml", "# mine\n")
    flags = ("--goldens", "goldens", "--jobs", jobs, "--baseline", baseline, "--update-baseline")
    done = check("numpy", *flags)
    assert (done.returncode, baseline.read_text()) == (2, "# mine\n")
    others = len(list(last.parent.iterdir())) - 1
    # The other worker's last case may be cut short.
    passes = done.report["summary"]["pass"]
    assert passes >= others - (jobs - 1)
    assert_incomplete(cli, tmp_path, passes, "truncated")


@linux_only
def test_termination_loses_no_result(start, cli, misbehave, announced, tmp_path):
    process = start(*misbehave("none", "hang", "none"), "--json", "report.json")
    wait_until(announced)
    time.sleep(1)  # for the harness to judge the first case
    for _ in range(10):  # A wrapper may pass the signal on again.
        process.terminate()
        time.sleep(0.01)
    assert process.wait(30) in (143, -signal.SIGTERM)  # The last may strike as Python exits.
    assert_incomplete(cli, tmp_path, 1, "interrupted by SIGTERM")


def test_an_unwritable_report_is_refused_before_the_run(cli, misbehave, tmp_path):
    done = cli("check", *misbehave("parent"), "--junit", "unruly.py/r.xml")
    assert (done.returncode, (tmp_path / "parent").exists()) == (2, False)
    assert "cannot write unruly.py/r.xml" in done.stderr


@linux_only
def test_a_report_that_fails_late_does_not_stop_the_others(cli, tmp_path):
    done = cli("check", "dense/basic", "--json", "/dev/full", "--html", "r.html")
    assert (done.returncode, "cannot write /dev/full" in done.stderr) == (2, True)
    assert (tmp_path / "r.html").exists()


def test_an_interrupted_call_does_not_answer_the_next(suite, misbehave, tmp_path):
    class TimeLimit(BaseException):
        pass

    def interrupt(*_):
        raise TimeLimit

    misbehave()
    options = {"dense/basic": "nap", "gru/basic": "none"}
    with Session(f"{tmp_path}/unruly.py:Unruly", options) as session:
        assert session.scope == "training"
        before = signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(TimeLimit):
            session.replay(suite.load("dense/basic").case, "float32")
        signal.signal(signal.SIGALRM, before)
        assert "gru/output/y" in session.replay(suite.load("gru/basic").case, "float32").steps[0]


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killing_pytest_leaves_no_runner_and_no_folder(write, announced, tmp_path, number):
    write("run", "#!/bin/sh\ntouch $$.pid\nexec sleep 600\n").chmod(0o755)
    call = "backproof.conformance_tests('cmd:./run', 'dense/basic')"
    write("test_it.py", f"import backproof\ntest_it = {call}")
    (scratch := tmp_path / "scratch").mkdir()
    command, environment = [sys.executable, "-m", "pytest"], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as process:
        wait_until(announced)
        assert list(scratch.glob("backproof-*"))
        process.send_signal(number)
    wait_until(lambda: not any(map(alive, announced())) and not list(scratch.glob("backproof-*")))
