"""From a failure to a bug report: dumps, tensors for debugging, and breakpoints."""

import sys

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

import backproof
from backproof.exchange.backends import ResultsBackend
from backproof.exchange.requests import file_name, request_id
from backproof.interface.replay import Replay, replay
from backproof.judge.comparison import judge
from backproof.model.case import prepare
from backproof.reports.dump import write_dump
from backproof.scaffold.templates.my_backend import SGD, Dense, Mine

CASE, DX = "dense/basic", "0/dense/dx/x"
BACKENDS = """
    import pdb
    from backproof.backends.numpy import NumpyBackend

    class Off(NumpyBackend):
        def __init__(self, by="1"):
            self.by = float(by)

        def run(self, case, dtype):
            for tensors in super().run(case, dtype):
                if case.id == "dense/basic":
                    tensors["dense/dx/x"].flat[1] += self.by
                yield tensors | {"debug:signs": tensors["dense/output/y"].T > 0}

    class Stops(NumpyBackend):
        def run(self, case, dtype):
            if dtype == "float32":
                breakpoint()
            elif dtype == "float64":
                pdb.set_trace()
            else:
                pdb.Pdb().set_trace()
            yield from super().run(case, dtype)
"""


@pytest.fixture(autouse=True)
def backends(write):
    write("mine.py", BACKENDS)


def wrong_elements(tensors):
    error = abs(tensors[f"actual/{DX}"].astype(float) - tensors[f"expected/{DX}"])
    return np.flatnonzero(error > tensors[f"tolerance/{DX}"]).tolist()


def test_a_dump_shows_the_failure_and_replaces_nothing(check, suite, tmp_path, write):
    mine = write(f"out/{CASE}.float32.failure.safetensors", "my notes")
    arguments = ["mine.py:Off", CASE, "dense/tanh", "--dtype=float32", "--dtype=bfloat16"]
    done = check(*arguments, "--dump", "out")
    paths = [result["dump"] for result in done.report["results"]]
    names = ["float32.failure-2", "bfloat16.failure"]
    assert paths == [*(f"out/{CASE}.{name}.safetensors" for name in names), None, None]
    assert (done.returncode, mine.read_text()) == (1, "my notes")
    golden = suite.load(CASE)
    for path, result in zip(paths[:2], done.report["results"], strict=False):
        assert path in done.stdout
        tensors = load_file(tmp_path / path)
        assert wrong_elements(tensors) == [1]
        assert tensors[f"tolerance/{DX}"].flat[1] == result["divergence"]["tolerance"]
        x = prepare(golden.case, result["dtype"]).steps[0].tensors["dense/input/x"]
        np.testing.assert_array_equal(tensors["0/dense/input/x"], x, strict=True)
        signs = tensors["actual/0/dense/output/y"].T > 0
        np.testing.assert_array_equal(tensors["actual/0/debug:signs"], signs)

    check(*arguments, "--dump", "out")
    assert len(list((tmp_path / "out/dense").iterdir())) == 3


def test_against_another_backend_its_values_are_the_expected_ones(check, tmp_path):
    done = check("numpy", CASE, "--against", "mine.py:Off", "--dump", "out")
    tensors = load_file(tmp_path / done.report["results"][0]["dump"])
    assert wrong_elements(tensors) == [1]
    assert (tensors[f"expected/{DX}"] - tensors[f"actual/{DX}"]).flat[1] == pytest.approx(1)


def test_a_folder_that_cannot_be_written_is_refused_before_the_run(check):
    done = check("numpy", CASE, "--dump", "mine.py/out")
    assert (done.returncode, done.report) == (2, None)
    assert "cannot dump to mine.py" in done.stderr


@pytest.mark.parametrize("id", ["../..", "a/../../b", "/b", "..\\..\\b", "", "a/" + "é" * 300])
def test_no_id_leaves_the_folder(suite, tmp_path, id):
    case = replace(suite.load(CASE).case, id=id)
    path = write_dump(tmp_path / "a/out", case, "float32", Replay(), ())
    assert path.resolve().parents[1] == (tmp_path / "a/out").resolve()


def talkative(extra):
    class Layer(Dense):
        def forward(self, inputs, weights, training):
            return super().forward(inputs, weights, training) | {extra: np.nan}

        def backward(self, upstream):
            return super().backward(upstream) | {extra: np.nan}

    class Updater(SGD):
        def step(self, gradients, learning_rate):
            state = super().step(gradients, learning_rate)
            return {k: v | {extra: np.nan} for k, v in state.items()} | {extra: np.nan}

    class Layers(Mine):
        ops, optimizers = {"dense": Layer}, {"sgd": Updater}

    class Functions(backproof.AutogradBackend):
        scope = "forward"
        ops = {"dense": lambda *_, x, kernel, bias: {"y": x @ kernel + bias, extra: np.nan}}
        to_native = to_numpy = staticmethod(np.asarray)

    return {"layers": Layers(), "functions": Functions()}


@pytest.mark.parametrize(
    ("kind", "id", "names"),
    [
        ("layers", CASE, {"dense/output/debug:t", "dense/grad/debug:t"}),
        ("layers", "optimizer/sgd", {"debug:t"}),
        ("functions", CASE, {"dense/output/debug:t"}),
    ],
)
def test_only_tensors_for_debugging_go_unjudged(suite, kind, id, names):
    golden, backend = suite.load(id), talkative("debug:t")[kind]
    done = replay(backend, golden.case, "float32")
    assert judge(golden, done, "float32", backend.scope).status == "pass"
    assert names <= done.debug[0].keys()
    done = replay(talkative("kernal")[kind], golden.case, "float32")
    assert judge(golden, done, "float32", backend.scope).status == "error"


def test_a_runner_may_add_tensors_larger_than_the_case(suite, tmp_path):
    golden = suite.load(CASE)
    tensors = {f"{n}/{k}": v for n, step in golden.expected.items() for k, v in step.items()}
    request = request_id(prepare(golden.case, "float32"), "float32")
    (tmp_path / "dense").mkdir()
    for name, status in ("0/debug:big", "pass"), ("0/big", "error"):
        path = tmp_path / file_name(CASE, "float32", "response")
        metadata = {"backproof": f'{{"request": "{request}"}}'}
        save_file(tensors | {name: np.ones(1 << 18)}, path, metadata)
        done = replay(ResultsBackend(str(tmp_path)), golden.case, "float32")
        assert (judge(golden, done, "float32").status, bool(done.debug)) == (
            status,
            "debug" in name,
        )


def test_a_breakpoint_in_a_worker_points_to_in_process(check):
    done = check("mine.py:Stops", CASE, "--dtype=all")
    results = done.report["results"]
    assert all(r["status"] == "error" and "--in-process" in r["message"] for r in results)
    assert all("breakpoint at" in r["message"] and "mine.py:" in r["message"] for r in results[:2])
    assert "BdbQuit" not in done.stdout


def test_in_process_the_debugger_works(check):
    done = check("mine.py:Stops", CASE, "--in-process", input="p case.id * 2\nc\n")
    assert (done.returncode, CASE * 2 in done.stdout) == (0, True)
    if sys.version_info < (3, 14):  # whose debugger exits instead
        done = check("mine.py:Stops", CASE, "--in-process", input="q\n")
        assert (done.returncode, "the debugger was quit" in done.stderr) == (2, True)
