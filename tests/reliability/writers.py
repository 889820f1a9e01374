"""The writing halves of `record` and `--update-baseline`, with nothing slow between the writes."""

from dataclasses import replace
from functools import cache
from random import Random

from backproof.gate.update import update_baseline
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.store.codec import encode
from backproof.store.suite import Suite

IDS = ["dense/basic", "rnn/basic"]


@cache
def versions(id):
    golden = Suite().load(id)
    return [encode(replace(golden, provenance={"version": str(n)})) for n in range(3)]


def record(folder, ids, seed):
    random, suite = Random(seed), Suite(folder)
    for id in ids:
        suite.save(id, random.choice(versions(id)))
    suite.tidy(ids, forget=ids)


def update(path, id, ids):
    report = Report(backend="b", scope="training", results=[Result(id, "float32", "fail")])
    update_baseline(path, report, [id], ["float32"], ids)
