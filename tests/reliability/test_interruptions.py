"""A kill, a full disk or a second writer loses nothing that was stored."""

import itertools
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from msgspec import structs
from reliability import writers
from reliability.mounting import can_mount, in_namespace
from reliability.writers import IDS, versions

from backproof import BackproofError
from backproof.gate.baseline import read_baseline
from backproof.gate.verdict import Gate
from backproof.results.case import Result
from backproof.store.codec import encode
from backproof.store.suite import Suite

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
FORK = multiprocessing.get_context("fork")
KEPT = """\
scope = "training"

# Mine.
[[expect]]
cases = "conv/*"
status = "crash"
reason = "Not run here."
"""
STALE = f"""{KEPT}
[[expect]]
cases = "dense/basic"
dtypes = "float32"
status = "fail"
reason = "Mended since."
"""
BACKPROOF = [sys.executable, "-m", "backproof"]
UPDATE = ["check", "numpy", "dense/basic", "--in-process", "--update-baseline", "--baseline"]


@pytest.fixture
def folder(tmp_path):
    writers.record(tmp_path / "goldens", IDS, 0)
    return tmp_path / "goldens"


def assert_usable(folder, ids=IDS):
    suite = Suite(folder)
    assert suite.ids == sorted(ids)
    for id in ids:
        suite.load(id)
        assert suite.path(id).read_bytes() in versions(id)


def start(work, *arguments):
    process = FORK.Process(target=work, args=arguments, daemon=True)
    process.start()
    return process


def kill_at_random(work, random):
    """Repeat `work(turn)` in a child, and kill that at some moment after the first turn."""
    started = FORK.Event()

    def loop():
        for turn in itertools.count():
            work(turn)
            if not turn:
                started.set()

    child = start(loop)
    assert started.wait(120)
    time.sleep(random.uniform(0.001, 0.02))
    child.kill()
    child.join()
    assert child.exitcode == -signal.SIGKILL


def test_killing_a_writer_of_goldens(folder):
    random = Random(0)
    for _ in range(25):
        seed = random.randrange(10**6)
        kill_at_random(lambda turn, seed=seed: writers.record(folder, IDS, seed + turn), random)
        assert_usable(folder)
    Suite(folder).tidy(IDS, forget=())
    assert not list(folder.rglob("*.tmp"))
    assert all(len(digests) == 1 for digests in Suite(folder).manifest.values())


def test_killing_a_writer_of_a_baseline(write):
    random, ids = Random(0), ["conv/basic", *(f"a/{n}" for n in range(1000))]
    for _ in range(10):
        path = write("baseline.toml", KEPT)
        kill_at_random(lambda n, path=path: writers.update(path, ids[1 + n % 1000], ids), random)
        assert KEPT in path.read_text()
        assert Gate(read_baseline(path), ids).listing(Result("a/0", "float32", "fail"))


def test_writers_at_once(folder, write):
    path = write("baseline.toml", KEPT)
    own = [["gru/basic", "dense/relu"], ["lstm/basic", "dense/tanh"]]
    ids, together = ["conv/basic", *(f"a/{n}" for n in range(40))], FORK.Barrier(2)

    def work(number):
        together.wait()
        for turn, id in enumerate(own[number] * 5):
            writers.record(folder, [*IDS, id], 100 * number + turn)
        together.wait()
        for id in ids[1 + number :: 2]:
            writers.update(path, id, ids)

    for child in [start(work, 0), start(work, 1)]:
        child.join(300)
        assert child.exitcode == 0
    assert_usable(folder, [*IDS, *own[0], *own[1]])
    assert Suite(folder).manifest.keys() == set(Suite(folder).ids)
    gate = Gate(read_baseline(path), ids)
    assert all(gate.listing(Result(id, "float32", "fail")) for id in ids)


def test_a_reader_accepts_a_golden_that_was_recorded_meanwhile(folder):
    reader = Suite(folder)
    for number, data in enumerate(versions(IDS[0])):
        assert reader.ids
        Suite(folder).save(IDS[0], data)
        assert reader.load(IDS[0]).provenance == {"version": str(number)}


@pytest.mark.parametrize("room", [0, 100, 4096])
def test_a_write_that_stops_part_way(folder, write, tmp_path, room):
    path = write("baseline.toml", before := KEPT + "#" * 4096 + "\n")

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(BackproofError, match="cannot write"):
            writers.record(folder, IDS, 5)
        with pytest.raises(BackproofError, match="cannot write"):
            writers.update(path, "a/b", ["a/b", "conv/basic"])

    (child := start(work)).join(300)
    assert child.exitcode == 0
    assert_usable(folder)
    assert path.read_text() == before
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.slow
@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace; file size limits stand in")
def test_a_full_disk(folder, write, tmp_path):
    write("goldens/baseline.toml", STALE)
    save = (
        "from reliability import writers as w; import pathlib; w.record(pathlib.Path(), w.IDS, 5)"
    )
    script = """
        mkdir disk && mount -t tmpfs -o size=1m disk disk && cp -r goldens/. disk && cd disk
        cat /dev/zero > filler 2> /dev/null || true
        "${@:2}" > /dev/null 2> ../update.log || echo $?
        truncate -s -4096 filler
        "$2" -c "$1" 2> ../record.log || echo $?
        rm filler && cp -r . ../after
    """
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = in_namespace(script, save, *BACKPROOF, *UPDATE, "baseline.toml")
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["2", "1"]), done.stderr
    said = (tmp_path / "update.log").read_text().splitlines()[-1]
    assert said == "error: cannot write baseline.toml: No space left on device"
    assert "basic.h5: No space left on device" in (tmp_path / "record.log").read_text()
    assert (tmp_path / "after/baseline.toml").read_text() == STALE
    assert_usable(tmp_path / "after")
    assert not list(tmp_path.rglob("*.tmp"))


def kill_once_it_writes(command, folder, delay):
    """Kill the command `delay` seconds after a file first appears in the folder."""
    untouched, quiet = folder.stat().st_mtime_ns, subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True) as process:
        while process.poll() is None and folder.stat().st_mtime_ns == untouched:
            time.sleep(0.0002)
        time.sleep(delay)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert folder.stat().st_mtime_ns != untouched


@pytest.mark.slow
def test_killing_the_update_of_a_baseline(cli, write):
    path, random = write("gate/baseline.toml", STALE), Random(0)
    assert cli(*UPDATE, path).returncode == 0
    updated = path.read_text()
    assert KEPT in updated and "Mended" not in updated
    for _ in range(4):
        path.write_text(STALE)
        kill_once_it_writes([*BACKPROOF, *UPDATE, path], path.parent, random.uniform(0, 0.002))
        assert path.read_text() in (STALE, updated)


@pytest.mark.slow
def test_killing_the_recorder(copy_goldens):
    ids = ["dense/basic", "dense/relu", "dense/tanh"]
    folder = copy_goldens(*ids)
    for id in ids[1:]:  # out of date, so that they are replaced
        golden = Suite(folder).load(id)
        Suite(folder).save(id, encode(replace(golden, case=structs.replace(golden.case, about=""))))
    command = ["record", *ids, "--out", folder, "--jobs", "1"]
    kill_once_it_writes([*BACKPROOF, *command], folder, Random(0).uniform(0, 0.005))
    assert [Suite(folder).load(id).case.id for id in Suite(folder).ids] == ids
