"""Measure backproof's speed and memory as ratios to yardsticks that run beside it.

    python tests/benchmarks/speed.py [NAME ...]

Both sides of a ratio take turns, and each figure is the least of its repeats.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

import backproof
from backproof.store.suite import Suite

BACKPROOF = Path(sys.executable).with_name("backproof")
ONNX_TESTS = """
import onnx.backend.test
import onnxruntime.backend

suite = onnx.backend.test.BackendTest(onnxruntime.backend, __name__)
every = suite.test_cases["OnnxBackendNodeModelTest"]
prefixes = ("test_rnn_", "test_simple_rnn_", "test_lstm_", "test_gru_")
for name in [name for name in vars(every) if name.startswith("test_")]:
    if not (name.startswith(prefixes) and name.endswith("_cpu")):
        delattr(every, name)
assert sum(name.startswith("test_") for name in vars(every)) == 18
"""
KERAS_PASS = """
import backproof, msgspec
from backproof.model.case import prepare
from backproof_gen.collection import built_in_cases

keras = backproof.load_backend("keras")
for case in built_in_cases().values():
    whole = msgspec.structs.replace(case, mesh={}, placements={})
    list(keras.run(prepare(whole, "float64"), "float64"))
"""
# A child's peak memory starts from its parent's, so a small process starts the command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process."""


def cost(command, folder, statuses=(0,)):
    launch = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, cwd=folder, capture_output=True, text=True, check=True)
    status, seconds, kilobytes = done.stdout.split()
    assert int(status) in statuses, done.stderr[-3000:]
    return Cost(float(seconds), int(kilobytes) * 1024 / 1e6)


def side_by_side(commands, folder, repeats, statuses=(0,)):
    rounds = [[cost(command, folder, statuses) for command in commands] for _ in range(repeats)]
    return [Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def whole_check(folder):
    (folder / "test_onnx.py").write_text(ONNX_TESTS)
    onnx = [sys.executable, "-m", "pytest", "-q", "test_onnx.py"]
    # ONNX Runtime fails the batch-major cases among the 18.
    suite, check = Suite(), [BACKPROOF, "check", "numpy"]
    first = [id for id in suite.ids if suite.editions.of(id) == 1]
    theirs, some, every = side_by_side([onnx, [*check, *first], check], folder, 5, (0, 1))
    cost(check, folder)
    work = "`check numpy` on edition 1's cases over ONNX's 18 recurrent cases under pytest"
    yield work, some.seconds, theirs.seconds, "s", 0.4
    yield "The same on all cases", every.seconds, theirs.seconds, "s", 0.5


def start_up(folder):
    targets = {"check numpy lstm/basic": 4, "list": 2, "--help": 1}
    commands = [[BACKPROOF, *words.split()] for words in targets]
    base, *costs = side_by_side(
        [[sys.executable, "-c", "import numpy, h5py"], *commands], folder, 9
    )
    for (words, target), ours in zip(targets.items(), costs, strict=True):
        yield f"`{words}` over `import numpy, h5py`", ours.seconds, base.seconds, "s", target


class Idle(backproof.Backend):
    """Does no work: it has every answer ready."""

    def __init__(self):
        suite = Suite()
        self.answers = {id: suite.load(id).expected for id in suite.ids}

    def run(self, case, dtype):
        return (self.answers[case.id].get(number, {}) for number in range(len(case.steps)))


def per_case(folder):
    import h5py

    from backproof.runner.check import Run, Settings
    from backproof.store.selection import select_cases

    suite = Suite()

    def plain():
        start = time.perf_counter()
        for id in suite.ids[1:]:
            with h5py.File(suite.path(id)) as file:
                for name in file:
                    file[name][()]
        return time.perf_counter() - start

    def harness():
        times = []
        settings = Settings(backend=f"{__file__}:Idle")
        report = Run(suite, select_cases(suite, ()), settings).execute(
            lambda _: times.append(time.perf_counter())
        )
        assert report.verdict == "conforms"
        return times[-1] - times[0]

    ours, theirs = (
        min(times) * 1000 / (len(suite.ids) - 1)
        for times in zip(*[(harness(), plain()) for _ in range(3)], strict=True)
    )
    yield "The harness's cost for a case over reading its file with h5py", ours, theirs, "ms", 2


def recording(folder):
    commands = [
        [sys.executable, "-c", KERAS_PASS],
        [BACKPROOF, "record", "--out", "new", "--jobs", 2],
    ]
    bare, ours = side_by_side(commands, folder, 1)
    yield "`record` on 2 cores over one bare float64 Keras pass", ours.seconds, bare.seconds, "s", 3


def scaling(folder):
    from backproof.store.codec import encode

    suite = Suite()
    for golden in map(suite.load, suite.ids):
        for copy in range(10):
            case = msgspec.structs.replace(golden.case, id=f"{golden.case.id}-{copy}")
            data = encode(dataclasses.replace(golden, case=case))
            for name in ("many", "few")[: 1 if copy else 2]:
                path = Suite(folder / name).path(case.id)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
    commands = [[BACKPROOF, "check", "numpy", "--goldens", name] for name in ("few", "many")]
    few, many = side_by_side(commands, folder, 2)
    yield "Time for 10 times the cases", many.seconds, few.seconds, "s", 11
    yield "Peak memory for 10 times the cases", many.megabytes, few.megabytes, "MB", 1.5


def large_cases(folder):
    from backproof.interface.replay import replay

    suite, reference, seconds = Suite(), backproof.load_backend("numpy"), 0
    for id in suite.all_ids:
        case = suite.load(id).case
        seconds += min(
            timeit.repeat(partial(replay, reference, case, "float32"), number=1, repeat=2)
        )
    # In one process, the peak is that of the harness and the backend together.
    check = [BACKPROOF, "check", "numpy", "--large"]
    apart, together = side_by_side([check, [*check, "--in-process"]], folder, 1)
    yield "`check numpy --large` over the reference's own run", apart.seconds, seconds, "s", 12
    yield "Its peak memory in one process, over 4 GB", together.megabytes, 4000, "MB", 1


def large_case(folder):
    from backproof.generate.calibration import measure_scales
    from backproof.interface.replay import replay
    from backproof.model.golden import Golden
    from backproof.store.codec import encode
    from backproof_gen import Draw, case, node, step

    given = {"dense/input/x": (2048, 2048), "dense/upstream/y": Draw()}
    large = case("large/dense", nodes=[node("dense", units=3072)], steps=[step(given)])
    expected = replay(backproof.load_backend("numpy"), large, "float64").steps
    golden = Golden(large, expected, measure_scales(large, expected), ("float32",))
    Suite(folder).save(large.id, encode(golden))
    size = Suite(folder).path(large.id).stat().st_size / 1e6
    peak = cost([BACKPROOF, "check", "numpy", "--goldens", "."], folder).megabytes
    yield "Peak memory of any process over the tensors of one large case", peak, size, "MB", 3


class AllWrong(backproof.Backend):
    """Wrong in every case, in a way that no catalogued fault explains."""

    def run(self, case, dtype):
        for tensors in backproof.load_backend("numpy").run(case, dtype):
            yield {
                k: v if "/placement/" in k else v + 0.1 * v * v + 0.1 for k, v in tensors.items()
            }


def diagnosis(folder):
    wrong = [BACKPROOF, "check", f"{__file__}:AllWrong"]
    (folder / "known.toml").write_text('[[expect]]\ncases = "*"\nstatus = "fail"\nreason = ""')
    quiet, loud = side_by_side([[*wrong, "--baseline", "known.toml"], wrong], folder, 2, (0, 1))
    yield (
        "Diagnosis of a run in which everything fails, over 15 s",
        loud.seconds - quiet.seconds,
        15,
        "s",
        1,
    )


BENCHMARKS = [
    whole_check,
    start_up,
    per_case,
    recording,
    scaling,
    large_case,
    large_cases,
    diagnosis,
]


def main(names):
    if unknown := set(names) - {benchmark.__name__ for benchmark in BENCHMARKS}:
        sys.exit(f"no benchmark {min(unknown)}; choose from {[b.__name__ for b in BENCHMARKS]}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| Work | Measured | Ratio | Target |\n|---|---|---|---|")
    for benchmark in BENCHMARKS:
        if not names or benchmark.__name__ in names:
            with tempfile.TemporaryDirectory() as folder:
                for title, ours, theirs, unit, target in benchmark(Path(folder)):
                    missed = ", missed" * (ours / theirs > target)
                    measured = f"{ours:.3g} {unit} / {theirs:.3g} {unit}"
                    print(
                        f"| {title} | {measured} | {ours / theirs:.2f} | {target}{missed} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main(sys.argv[1:])
