"""NumPy backends with one bug or one limit each, for a search to find."""

import os
import time

import numpy as np

from backproof import Unsupported
from backproof.backends.numpy import NumpyBackend


def shape(case, name):
    tensor = case.steps[0].tensors.get(name)
    return () if tensor is None else tensor.shape


def dense_features(case):
    return [v.shape[0] for k, v in case.weights.items() if k == "dense/weight/kernel"]


class Spoiling(NumpyBackend):
    part = "dense/output/y"

    def wrong(self, case, step):
        raise NotImplementedError

    def run(self, case, dtype):
        for step, tensors in enumerate(NumpyBackend().run(case, dtype)):
            bad = self.wrong(case, step)
            yield {k: 1.5 * v if bad and self.part in k else v for k, v in tensors.items()}


class Remainder(Spoiling):
    def wrong(self, case, step):
        return any(features % 32 == 23 for features in dense_features(case))


class TwoBugs(Spoiling):
    part = "softmax/output/y"

    def wrong(self, case, step):
        log = any(node.options["log"] for node in case.nodes if node.name == "softmax")
        return (log and step == 2) or case.strides.get("softmax/input/x") == "transposed"


class Overflowing(NumpyBackend):
    def run(self, case, dtype):
        for step, tensors in zip(case.steps, NumpyBackend().run(case, dtype), strict=True):
            large = (step.tensors.get("softmax/input/x", np.zeros(1)) > 88).any()
            yield (
                tensors | {"softmax/output/y": tensors["softmax/output/y"] * np.nan}
                if large
                else tensors
            )


class Neighbour(Spoiling):
    def run(self, case, dtype):
        names = [f"{node.name}/output/y" for node in case.nodes if node.op == "glu"]
        for tensors in NumpyBackend().run(case, dtype):
            yield {k: 1.5 * v if k in names else v for k, v in tensors.items()}


class Crashing(NumpyBackend):
    def run(self, case, dtype):
        if max(dense_features(case), default=0) > 4:
            self.fall()
        return NumpyBackend().run(case, dtype)

    def fall(self):
        os._exit(3)


class Hanging(Crashing):
    def fall(self):
        time.sleep(600)


class Flash(NumpyBackend):
    """Causal attention alone, with heads of 64. It is wrong where scores are large."""

    def __init__(self, reasons="told"):
        self.reasons = reasons

    def run(self, case, dtype):
        (node, *others) = case.nodes
        query, value = (shape(case, f"attention/input/{name}") for name in ("query", "value"))
        heads = node.options.get("heads") or 1
        for broken, reason in (
            (others, "one node at a time"),
            (not node.options.get("causal"), "only causal attention"),
            (query[-1:] != (64 * heads,), f"a head must be 64 wide, not {query[-1:]}"),
            (value[-1:] != query[-1:], "its last axis must be 64 for each head"),
            (node.options.get("softcap"), "no softcap"),
        ):
            if broken:
                raise Unsupported(reason if self.reasons == "told" else "not supported")
        large = abs(case.steps[0].tensors["attention/input/query"]).max() > 20
        for tensors in NumpyBackend().run(case, dtype):
            yield {k: 2 * v if large and "dx/value" in k else v for k, v in tensors.items()}


class Declining(NumpyBackend):
    def run(self, case, dtype):
        raise Unsupported("not today")
