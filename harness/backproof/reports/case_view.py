"""One golden, laid out for `backproof show`."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from backproof.judge.sharpness import sharpness
from backproof.judge.targets import Target, targets
from backproof.model.golden import Golden
from backproof.reports.terminal import plain_table
from backproof.system.errors import BackproofError
from backproof.system.suggestions import did_you_mean
from backproof.system.text import visible
from backproof.tensors.arrays import Array


def print_case(golden: Golden, dtype: str, console: Console) -> None:
    case = golden.case
    console.print(case.id, style="bold")
    for line in _spec_lines(golden):
        console.print(visible(line))

    table = plain_table("step", "tensor", "shape", "", "largest", f"{dtype} tolerance", left=4)
    for when, name, value in _given(golden):
        table.add_row(when, Text(name), _shape(value), "given", _largest(value), "")
    for target in targets(golden, dtype):
        notes = ["required" if target.required else "optional"]
        notes += ["blunt"] if target.expected.size and sharpness(golden, target) <= 1 else []
        table.add_row(
            str(target.step),
            Text(target.name),
            _shape(target.expected),
            ", ".join(notes),
            _largest(target.expected),
            _tolerance(target),
        )
    console.print()
    console.width = max(console.width, 160)  # a folded name cannot be searched for
    console.print(table)


def print_values(golden: Golden, globs: Sequence[str], console: Console) -> None:
    tensors = [(f"{when}, given", name, value) for when, name, value in _given(golden)]
    for step, expected in golden.expected.items():
        tensors += [(f"{step}, expected", name, value) for name, value in expected.items()]
    names = {name for _, name, _ in tensors}
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            raise BackproofError(f"no tensor matches {glob!r}.{did_you_mean(glob, names)}")
    for when, name, value in tensors:
        if any(fnmatchcase(name, glob) for glob in globs):
            console.print(f"\n{name} (step {when})", style="bold")
            console.out(np.array2string(value, 120, threshold=sys.maxsize, floatmode="unique"))


def _given(golden: Golden) -> Iterator[tuple[str, str, Array]]:
    yield from (("start", name, value) for name, value in golden.case.initial.items())
    for number in golden.expected:
        tensors = golden.case.steps[number].tensors
        yield from ((str(number), name, value) for name, value in tensors.items())


def _largest(value: Array) -> str:
    return f"{abs(value).max():.3g}" if value.size else "empty"


def _tolerance(target: Target) -> str:
    if not target.expected.size:
        return ""
    least, most = (f"{pick(target.tolerances()):.2e}" for pick in (np.min, np.max))
    return "exact" if not target.absolute else most if least == most else f"{least} to {most}"


def _shape(value: Array) -> Text:
    return Text(str(list(value.shape)))


def _pairs(options: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={np.float32(value) if isinstance(value, float) else value!s}"
        for name, value in options.items()
    )


def _spec_lines(golden: Golden) -> Iterator[str]:
    case = golden.case
    yield from filter(None, [case.about])
    yield f"\noffered in: {', '.join(golden.dtypes)}"
    yield f"recorded:   {_pairs(golden.provenance)}"
    for node in case.nodes:
        yield f"node {node.name}: {node.op} {_pairs(node.options | node.sources)}"
    if case.optimizer:
        yield f"optimizer: {case.optimizer.kind} {_pairs(case.optimizer.options)}"
    for field in ("loss", "float32", "exact", "strides", "shared", "mesh", "placements"):
        if value := getattr(case, field):
            yield f"{field}: {value}"
    for name, tie in case.tied.items():
        yield f"tied: {name} is {tie.weight}{', transposed' * tie.transposed}"
    if case.frozen:
        yield f"frozen: {', '.join(case.frozen)}"
    yield f"steps: {len(case.steps)}, of which {len(golden.expected)} checked"
    for number in golden.expected:
        step = case.steps[number]
        notes = {"learning_rate": step.learning_rate} if step.updates else {}
        words = [step.mode, _pairs(notes), "state carried over" * step.carry]
        words += ["accumulates" * step.accumulate, *(f"no_grad={name}" for name in step.no_grad)]
        yield f"  {number}: {' '.join(filter(None, words))}"
