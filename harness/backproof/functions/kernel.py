"""A user's kernel as a backend."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from backproof.functions.failures import Trial
from backproof.functions.files import dump_failure
from backproof.functions.framework import Framework, Function, Named
from backproof.functions.subject import Subject
from backproof.functions.variants import VARIANTS
from backproof.functions.verdict import UnderTest
from backproof.model.case import Case
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import qualify


class KernelBackend(UnderTest):
    noun, advice = "kernel", "Give tensors that avoid this"
    variants = {name: variant.about for name, variant in VARIANTS.items()}

    def __init__(self, framework: Framework, kernel: Function, subject: Subject) -> None:
        self.framework, self.subject, self.unbound = framework, subject, kernel
        self.kernel = partial(kernel, **subject.keywords)
        self.name, self.version, self.overwritten = subject.name, framework.version, []

    def dump(self, folder: Path, trial: Trial) -> Path:
        return dump_failure(folder, trial, self.framework, self.unbound, self.subject)

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        (step,), framework = case.steps, self.framework
        self.overwritten = []
        before = {name: value.copy() for name, value in step.tensors.items()}
        calls, handed, outputs, gradients = {}, Named(), Named(), Named()
        for node in (node.name for node in case.nodes):
            variables = [
                name
                for name in self.subject.variables
                if step.differentiates and f"{node}/input/{name}" not in case.frozen
            ]
            inputs = self.subject.handed(step.inputs(node))
            calls[node] = framework.forward(self.kernel, inputs, variables)
            handed |= qualify(calls[node].inputs, node, "input")
            outputs |= qualify(calls[node].outputs, node, "output")
        # Nothing is read until the next call has had its chance to spoil it.
        tensors = self._read(outputs)
        for node in reversed(calls) if step.differentiates else ():
            upstream = {k: framework.to_native(v) for k, v in step.upstream(node).items()}
            handed |= qualify(upstream, node, "upstream")
            gradients |= qualify(calls[node].backward(upstream), node, "dx")
        after = self._read(handed)
        self.overwritten = [name for name in after if not _same(before[name], after[name])]
        yield tensors | self._read(gradients)

    def _read(self, tensors: Named) -> Tensors:
        arrays = {name: self.framework.to_numpy(value) for name, value in tensors.items()}
        return {k: v.astype(np.int64 if v.dtype == bool else v.dtype) for k, v in arrays.items()}


def _same(one: Array, other: Array) -> bool:
    return np.array_equal(one.astype(np.float64), other.astype(np.float64), equal_nan=True)
