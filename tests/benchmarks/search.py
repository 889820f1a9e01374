"""Measure `explore`: `python -m benchmarks.search cost | BATCH | BUG ...`, in `tests`."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks.planted_triggers import BUGS, size

from backproof.backends.numpy import NumpyBackend
from backproof.explore.dice import Dice
from backproof.explore.drafts import Subject, draw
from backproof.explore.judging import Judge, Unfit
from backproof.explore.limits import Limits
from backproof.explore.options import SUBJECTS
from backproof.explore.search import Exploration
from backproof.interface.replay import replay
from backproof.results.run import Search
from backproof.runner.check import Settings
from backproof.store.suite import Suite

DRAWS = 500


def cost(draws=40):
    """A draw with its scales and its judging, over the reference's run of it."""
    medians = {}
    for kind in SUBJECTS:
        ratios = []
        for number in range(draws):
            start = time.process_time()
            draft = draw(Subject(kind, "float32", Limits()), Dice(kind, number))
            drawn = time.process_time()
            done = replay(NumpyBackend(), draft.case, "float32")
            ran = time.process_time()
            with suppress(Unfit):
                Judge(draft).verdict(done)
                ratios.append((drawn - start + time.process_time() - ran) / (ran - drawn))
        medians[kind] = median(ratios)
    worst = max(medians, key=medians.get)
    print(f"median {median(medians.values()):.1f}; at most {medians[worst]:.1f}, for {worst}")


def hunt(name):
    """How many draws failed, and the size of the smallest golden over that of the witness."""
    bug = BUGS[name]
    search = Search(seed=0, cases=DRAWS, ops=(bug.op,), dtypes=("float32",))
    backend = "benchmarks.planted_triggers:PlantedBackend"
    settings = Settings(
        backend=backend, options={"bug": name}, in_process=True, diagnosis_seconds=0
    )
    with tempfile.TemporaryDirectory() as folder:
        report = Exploration(search, settings, Path(folder)).execute()
        suite = Suite(Path(folder))
        sizes = [size(suite.load(id).case) for id in suite.on_disk()]
    ratio = min(sizes) / size(bug.witness()) if sizes else None
    shrunk = f"{len(sizes)} findings, {ratio:.2f} of the witness" if sizes else "MISSED"
    print(f"{name}: {len(report.failures)} failures, {shrunk}", flush=True)
    return ratio


if __name__ == "__main__":
    if sys.argv[1:] == ["cost"]:
        cost()
    else:
        ratios = [hunt(name) for name in BUGS if {name, BUGS[name].batch} & set(sys.argv[1:])]
        found = [ratio for ratio in ratios if ratio is not None]
        small = sum(ratio <= 2 for ratio in found)
        print(f"{len(found)} of {len(ratios)} found, and {small} shrunk to twice the witness")
