"""The gloo processes behind PyTorch's sharded cases: their failures, and their end."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

PRELUDE = """
import os, signal, threading
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import backproof
from backproof.interface.replay import replay
from backproof.backends.torch import ranks
from backproof.store.suite import Suite

backend = backproof.load_backend("torch")
case = Suite().load("sharded/dense-rows").case

def run(case=case):
    return replay(backend, case, "float64")

def pids(parent=os.getpid()):
    children = map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split())
    return [pid for child in children for pid in (child, *pids(child))]
"""


@pytest.fixture
def script(write, tmp_path):
    """Run a script that has a temporary folder of its own, `tmp`."""

    def run(text):
        (tmp_path / "tmp").mkdir()
        path = write("script.py", PRELUDE + textwrap.dedent(text))
        env = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
        with (tmp_path / "output").open("w") as output:  # A pipe would wait for the ranks.
            done = subprocess.run(
                [sys.executable, path], stdout=output, stderr=output, env=env, timeout=300
            )
        return done.returncode, (tmp_path / "output").read_text()

    return run


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_rank_that_fails_dies_or_hangs_costs_one_case(script):
    code, output = script("""
        assert not pids()
        assert run().status is None
        first = pids()
        assert len(first) == ranks.COUNT

        assert "rank 0 raised KeyError" in run(replace(case, initial={})).message
        assert run().status is None and pids() == first

        os.kill(first[1], signal.SIGSTOP)
        threading.Timer(1, os.kill, (first[1], signal.SIGKILL)).start()
        assert "died" in run().message
        assert run().status is None

        os.kill(pids()[1], signal.SIGSTOP)
        usual, ranks.SECONDS = ranks.SECONDS, 1
        assert "no answer within 1 s" in run().message
        ranks.SECONDS = usual
        assert run().status is None
    """)
    assert code == 0, output


@pytest.mark.parametrize(
    ("ending", "expected"), [("pass", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)]
)
def test_nothing_outlives_the_backend(script, tmp_path, ending, expected):
    code, output = script(f"""
        assert run().status is None
        os.kill(pids()[2], signal.SIGSTOP)  # It cannot notice that its channel closes.
        print(*pids(), flush=True)
        {ending}
    """)
    assert code == expected, output
    pids, deadline = output.splitlines()[-1].split(), time.monotonic() + 10
    while any(map(running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(pids) == 4 and not any(map(running, pids))
    left = [path.name for path in (tmp_path / "tmp").iterdir()]
    # Any use of `torch.optim` makes PyTorch's shared cache folder too.
    assert all(name.startswith("torchinductor_") for name in left)


def test_a_recurrent_layer_takes_an_uneven_batch(script):
    code, output = script("""
        whole = Suite().load("sharded/data-parallel-rnn-uneven").case
        seeds = {"rnn/upstream/y": np.random.default_rng(0).normal(size=(5, 4, 3))}
        step = whole.steps[0]
        given = {"rnn/input/x": step.tensors["rnn/input/x"]} | seeds
        split = replace(
            whole,
            nodes=whole.nodes[:1],
            loss=None,
            initial={k: v for k, v in whole.initial.items() if k.startswith("rnn/")},
            steps=(replace(step, tensors=given),),
        )
        found = run(split).steps[0]
        assert found["rnn/placement/x.shapes"][:, 0].tolist() == [3, 2]
        for name, value in run(replace(split, mesh={}, placements={})).steps[0].items():
            np.testing.assert_allclose(found[name], value, atol=1e-12, err_msg=name)
    """)
    assert code == 0, output
