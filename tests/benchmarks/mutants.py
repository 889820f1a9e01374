"""Mutate the NumPy backend mechanically, and let the goldens alone judge each mutant.

    python tests/benchmarks/mutants.py [FILE ...] [--dtype DTYPE] [--jobs N] [--sample N]

The score is caught / (caught + real survivors). A survivor is real unless `harmless_mutants.toml`
says why no case could catch it. Exits 1 if an entry there is stale, or if the score in float32 is
below 95%.
"""

import argparse
import os
import random
import sys
import tomllib
from collections import Counter
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy starts threads, which a fork would lose

from mutation import mutants
from trial import FOLDER, Outcome, Trials

from backproof.store.suite import Suite
from backproof.tensors.dtypes import HALF

TARGET = 0.95
HARMLESS = Path(__file__).with_name("harmless_mutants.toml")
CLASSES = {
    "raised": "Raise or hang",
    "caught": "Caught by wrong numbers, wrong shapes or missing tensors",
    "equivalent": "Equivalent",
    "omission": "Only leave out an optional tensor or a refusal",
    "real": "Real survivors",
}


def name_of(file, mutant):
    return f"{file.removesuffix('.py')}.{mutant.function}: {mutant.change}"


def harmless(dtype):
    """The class of each listed mutant, by name."""
    listed = {}
    for kind, groups in tomllib.loads(HARMLESS.read_text()).items():
        if kind != "equivalent_in_float32" or dtype == "float32":
            for group in groups:
                listed |= dict.fromkeys(group["mutants"], kind.partition("_")[0])
    return listed


def arguments(files):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="such as cells.py; default: all")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64", *HALF])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--sample", type=int, help="try only so many, drawn with a fixed seed")
    given = parser.parse_args()
    if unknown := set(given.files) - set(files):
        parser.error(f"the backend has no {min(unknown)}; choose from {', '.join(files)}")
    if given.jobs < 1 or (given.sample is not None and given.sample < 1):
        parser.error("--jobs and --sample must be at least 1")
    return given


def main():
    sources = {path.name: path.read_text() for path in sorted(FOLDER.glob("*.py"))}
    given = arguments(sources)
    every = [(file, mutant) for file, source in sources.items() for mutant in mutants(source)]
    chosen = [(file, mutant) for file, mutant in every if file in (given.files or sources)]
    if given.sample:
        chosen = random.Random(0).sample(chosen, min(given.sample, len(chosen)))
    listed = harmless(given.dtype)
    stale = dict.fromkeys(listed.keys() - {name_of(*pair) for pair in every}, "no such mutant")

    suite = Suite()
    trials = Trials(sources, map(suite.load, suite.ids), given.dtype)
    counts = Counter()
    for file, mutant, outcome in trials.outcomes(chosen, given.jobs):
        name = name_of(file, mutant)
        if outcome in (Outcome.RAISED, Outcome.CAUGHT):
            kind = outcome.name.lower()
            if name in listed:
                stale[name] = kind
        else:
            kind = "omission" if outcome == Outcome.OMITTED else listed.get(name, "real")
        counts[kind] += 1
        if kind == "real":
            print(f"survivor, line {mutant.line}: {name}", flush=True)
    for name, why in sorted(stale.items()):
        print(f"stale entry ({why}): {name}")

    print(f"\n{len(chosen)} of {len(every)} mutants, {len(trials.goldens)} cases, {given.dtype}\n")
    print("| Mutants | Count |\n|---|---|")
    for kind, title in CLASSES.items():
        print(f"| {title} | {counts[kind]} |")
    if not (counted := counts["caught"] + counts["real"]):
        sys.exit("no score: none of these mutants both runs and differs")
    score = counts["caught"] / counted
    print(f"| Score | {score:.1%} |")
    sys.exit(int(bool(stale) or (given.dtype == "float32" and score < TARGET)))


if __name__ == "__main__":
    main()
