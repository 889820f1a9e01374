"""Tensors with a stride of 0, as the gradient of a sum or a mean has."""

from collections.abc import Collection, Iterator

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Array, Shape
from backproof.tensors.names import qualify
from backproof_gen import Draw, case, optimizer, step
from backproof_gen.cases.optimizers import RATES
from backproof_gen.cases.specimens import RULES, SPECIMENS, Specimen

ABOUT = "The upstream gradients are one number, and then repeat along each single axis in turn."


def cases() -> Iterator[Case]:
    for specimen in SPECIMENS.values():
        yield broadcast_upstream(specimen, "broadcast", ABOUT)
    yield broadcast_upstream(
        SPECIMENS["dense"].but({"...": (67,)}, units=1, bias=False),
        "broadcast-one-unit",
        "The sum of 67 scores, whose backward pass is a product of a matrix and a vector.",
    )
    yield _states(SPECIMENS["lstm"])
    for name in ("momentum", "adam"):
        yield case(
            f"optimizer/{name}-broadcast-gradient",
            "The gradient is one number, as that of a weight's sum is, and then one row.",
            optimizer=optimizer(**RULES[name]),
            initial={"params/weight/matrix": (4, 5)},
            strides={"params/grad/matrix": "broadcast"},
            steps=[
                step({"params/grad/matrix": _repeating((4, 5), axes, name)}, learning_rate=rate)
                for axes, rate in zip([(0, 1), (0,)], RATES, strict=False)
            ],
        )


def _repeating(shape: Shape, axes: Collection[int], name: str) -> Array:
    distinct = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    values = draw(Draw(low=0.25, bits=8), distinct, seed_of(name, *axes))
    return np.broadcast_to(values, shape)


def broadcast_upstream(specimen: Specimen, name: str, about: str) -> Case:
    ports = specimen.declaration.outputs
    outputs = {k: v for k, v in specimen.shapes().outputs.items() if ports[k].differentiable}
    upstream = qualify(outputs, specimen.op, "upstream")
    long = [axis for axis, size in enumerate(outputs["y"]) if size > 1]
    turns = [range(len(outputs["y"])), *([axis] for axis in long if len(long) > 1)]
    steps = [
        specimen.tensors() | {k: _repeating(shape, axes, k) for k, shape in upstream.items()}
        for axes in turns
    ]
    return specimen.case(
        name, about, steps, strides={k: "broadcast" for k, v in upstream.items() if v}
    )


def _states(specimen: Specimen) -> Case:
    shapes = specimen.shapes().inputs
    states: dict[str, Data] = {
        f"{specimen.op}/input/{port}": _repeating(shapes[port], [1], port)
        for port in specimen.declaration.carries
    }
    return specimen.case(
        "broadcast-state",
        "One learned initial state is expanded to the batch.",
        [specimen.tensors() | states],
        strides=dict.fromkeys(states, "broadcast"),
    )
