"""`backproof record`, with Keras. Each start takes seconds, so each run shows several things."""

import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from backproof.store.codec import encode
from backproof.store.manifest import NAME
from backproof.store.suite import Suite

SCRIPT = """
    from backproof_gen import case, node, optimizer, step

    def cases():
        given = {"dense/input/x": (2, 3), "dense/upstream/y": (2, 4)}
        yield case("mine/dense", nodes=[node("dense", units=4)], steps=[step(given)])
        yield case(
            "mine/sgd",
            optimizer=optimizer("sgd"),
            initial={"p/weight/w": (5,)},
            steps=[step(learning_rate=RATE)],
        )
"""
IN_FOLDER = ("--out", "goldens", "--jobs", "1")


def snapshot(folder):
    """The inode shows a file that was replaced by the same bytes."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.name: (path.read_bytes(), path.stat().st_ino) for path in files}


def states(done):
    lines = (line.partition(":")[0].split() for line in done.stdout.splitlines()[:-1])
    return {id: state for state, id in lines}


def make_stale(folder, id):
    golden = Suite(folder).load(id)
    initial = golden.case.initial
    initial.update({name: value * 2 for name, value in initial.items()})
    Suite(folder).save(id, encode(golden))


@pytest.mark.slow
def test_check_reports_what_record_then_mends(cli, copy_goldens, suite):
    names = ("adagrad-inside", "lamb", "lion", "sgd", "sgd-l2")
    ids = current, damaged, differs, missing, stale = [f"optimizer/{name}" for name in names]
    folder = copy_goldens(current, damaged, differs, stale)
    (folder / f"{damaged}.h5").write_bytes(b"")
    (folder / "optimizer/old.h5").write_bytes(suite.path(current).read_bytes())
    make_stale(folder, stale)
    golden = suite.load(differs)
    nudged = {n: {k: v + 1e-9 for k, v in step.items()} for n, step in golden.expected.items()}
    Suite(folder).save(differs, encode(replace(golden, expected=nudged)))
    before = snapshot(folder)

    done = cli("record", *ids, "optimizer/old", *IN_FOLDER, "--check")
    assert done.returncode == 1
    wrong = {damaged: "damaged", differs: "differs", missing: "missing", stale: "stale"}
    assert states(done) == wrong | {"optimizer/old": "orphaned"}
    assert snapshot(folder) == before

    done = cli("record", *ids, "optimizer/old", *IN_FOLDER)
    assert done.returncode == 0
    assert states(done) == dict.fromkeys(wrong, "wrote") | {"optimizer/old": "orphaned"}
    mended = snapshot(folder)
    for name in ("adagrad-inside.h5", "old.h5"):
        assert mended[name] == before[name]

    done = cli("record", *ids, *IN_FOLDER)
    assert (done.returncode, done.stdout) == (0, "goldens: 5 current\n")
    assert snapshot(folder) == mended


@pytest.mark.slow
def test_a_script_of_ones_own_and_a_refusal_that_loses_nothing(cli, check, write, tmp_path):
    write("script.py", SCRIPT.replace("RATE", "0.5"))
    on_jax = os.environ | {"KERAS_BACKEND": "jax"}
    done = cli("record", "--from", "script.py", *IN_FOLDER, env=on_jax)
    assert (done.returncode, states(done)) == (0, {"mine/dense": "wrote", "mine/sgd": "wrote"})
    assert "KERAS_BACKEND=jax is not used: goldens are recorded on TensorFlow" in done.stderr
    assert "warning" not in done.stderr
    source = Suite(tmp_path / "goldens").load("mine/sgd").provenance["source"]
    assert re.fullmatch(r"Keras \S+, TensorFlow \S+", source)
    done = check("--goldens", "goldens")
    assert [result["status"] for result in done.report["results"]] == ["pass", "pass"]

    before = snapshot(tmp_path / "goldens")
    write("script.py", SCRIPT.replace("RATE", "1e-9"))
    done = cli("record", "--from", "script.py", *IN_FOLDER)
    assert (done.returncode, states(done)) == (1, {"mine/sgd": "refused"})
    assert snapshot(tmp_path / "goldens") == before


TRAINING = """
    from backproof_gen import Draw, case, node, step

    def cases():
        x, dy = {"gru/input/x": (2, 3, 4)}, {"gru/upstream/y": Draw()}
        for name, steps in {
            "forgotten": [step(x)],
            "unchecked": [step(x | dy, checked=False), step(x)],
            "inference": [step(x, mode="infer")],
            "warm-up": [step(x), step(x | dy, carry=True)],
        }.items():
            yield case(f"mine/{name}", nodes=[node("gru", units=2)], steps=steps)
"""


@pytest.mark.slow
def test_training_without_a_gradient_is_recorded_with_a_warning(cli, write):
    done = cli("record", "--from", write("script.py", TRAINING), *IN_FOLDER)
    assert (done.returncode, list(states(done).values())) == (0, ["wrote"] * 4)
    forgotten, unchecked = (line for line in done.stderr.splitlines() if "warning" in line)
    assert "mine/forgotten has a train step but records no gradient" in forgotten
    assert '"gru/upstream/y": Draw()' in forgotten
    assert "mine/unchecked" in unchecked
    assert "checked=False" in unchecked


def test_none_of_our_cases_lacks_its_gradients(goldens):
    from backproof_gen.gradients import missing_gradients

    assert [golden.case.id for golden in goldens if missing_gradients(golden.case)] == []


@pytest.mark.slow
def test_an_interrupted_run_loses_no_golden(copy_goldens, tmp_path):
    folder = copy_goldens("gru/bidirectional-*")
    ids = Suite(folder).ids
    for id in ids:
        make_stale(folder, id)
    listed = (folder / NAME).read_bytes()
    process = subprocess.Popen(
        [sys.executable, "-m", "backproof", "record", "gru/bidirectional-*", *IN_FOLDER],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        while process.poll() is None and (folder / NAME).read_bytes() == listed:
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].splitlines()[-1:] == [b"interrupted"]
    assert process.returncode == 130
    assert [Suite(folder).load(id).case.id for id in Suite(folder).ids] == ids


@pytest.mark.slow
def test_a_golden_of_a_newer_format_is_not_overwritten(cli, copy_goldens):
    folder = copy_goldens("optimizer/sgd")
    path = folder / "optimizer/sgd.h5"
    path.write_bytes(path.read_bytes().replace(b"format 2\n", b"format 3\n", 1))
    before = snapshot(folder)
    done = cli("record", "optimizer/sgd", *IN_FOLDER)
    assert done.returncode == 2
    assert "Upgrade backproof" in done.stderr
    assert snapshot(folder) == before


def test_an_orphan_alone_fails_the_check_until_it_is_forgotten(cli, write, tmp_path):
    write("script.py", SCRIPT.replace("RATE", "0.5"))
    write(f"goldens/{NAME}", f"{'0' * 64}  mine/old.h5\n")
    arguments = ("record", "mine/old", "--from", "script.py", *IN_FOLDER)
    done = cli(*arguments, "--check")
    assert (done.returncode, states(done)) == (1, {"mine/old": "orphaned"})
    assert cli(*arguments).returncode == 0
    assert Suite(tmp_path / "goldens").manifest == {}


def test_a_script_needs_a_folder(cli, write):
    done = cli("record", "--from", write("script.py", SCRIPT.replace("RATE", "0.5")))
    assert done.returncode == 2
    assert "--out" in done.stderr


@pytest.mark.parametrize("rate", ["-1", "'fast'", "1 / 0"])
def test_an_error_names_the_line_of_the_script(cli, write, rate):
    script = write("script.py", SCRIPT.replace("RATE", rate))
    done = cli("record", "--from", script, *IN_FOLDER)
    assert done.returncode == 2
    assert f"script.py, line {6 if rate == '-1' else 10})" in done.stderr


def test_a_script_takes_no_data(cli, write):
    done = cli("record", "--from", write("script.py", SCRIPT), *IN_FOLDER, "--steps", 2)
    assert (done.returncode, "need --from MODEL.keras" in done.stderr) == (2, True)
