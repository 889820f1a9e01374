"""The cases in which an optimizer is tried: the plain run, and what its author may not think of."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from backproof.model.golden import Golden
from backproof.model.spec import Optimizer
from backproof.tensors.arrays import Array, Shape
from backproof.tensors.names import family_of, with_role
from backproof.updates.recording import Recorder

SHORT = 4
TINY_OCTAVES = range(-32, -7)
"""From below an epsilon of 1e-8 to above the root of one of 1e-6."""


class Variant(NamedTuple):
    about: str
    """Completes "it fails only with"."""
    goldens: Callable[[Recorder, Golden], Iterator[Golden]]
    needs_mutable: bool = True


def _derived(golden: Golden, label: str, **changes: Any) -> Golden:
    id = f"{family_of(golden.case.id)}/{label}"
    return replace(golden, case=msgspec.structs.replace(golden.case, id=id, **changes))


def _strided(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    weights = [name for name, shape in recorder.shapes.items() if len(shape) > 1]
    gradients = [with_role(name, "grad") for name in weights]
    for label, names, layout in (
        ("weights", weights, "transposed"),
        ("gradients", gradients, "transposed"),
        ("offset", weights + gradients, "offset"),
    ):
        if names:
            yield _derived(basic, f"strided-{label}", strides=dict.fromkeys(names, layout))


def _no_grad(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    """One weight starts late, and another pauses once it has state."""
    first, *others = recorder.shapes
    yield recorder.record("no-grad", SHORT, idle={0: others[:1], 2: [first]})


def _schedule(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    if recorder.rate:
        yield recorder.record("schedule", SHORT, rates=(1, 0.25, 2, 0.5))


def _resume(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    rule = basic.case.optimizer
    assert rule
    options = rule.options | {"reload_after": min(2, len(basic.case.steps) - 1)}
    yield _derived(basic, "resume", optimizer=Optimizer(rule.kind, options))


def _overwrite(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    yield _derived(basic, "overwrite")


def _zeros(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    """Before there is any state, and again when there is some to decay."""
    zeros = list(recorder.shapes)[1:2]
    yield recorder.record("zeros", SHORT, gain=lambda number, _: number % 2, zeros=zeros)


def _tiny(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    def gain(number: int, shape: Shape) -> Array:
        return np.resize(2.0 ** np.array(TINY_OCTAVES), math.prod(shape)).reshape(shape)

    yield recorder.record("tiny", SHORT, gain=gain)


VARIANTS = {
    "strided": Variant("weights or gradients that are not contiguous", _strided),
    "no-grad": Variant("a weight that has no gradient in some steps", _no_grad),
    "schedule": Variant("a learning rate that changes in param_groups", _schedule),
    "resume": Variant("a new optimizer that loads the state dict", _resume),
    "overwrite": Variant("a demand that it leave the gradients alone", _overwrite),
    "zeros": Variant("gradients of zero, and a weight that starts at zero", _zeros, False),
    "tiny": Variant("gradients that are as small as epsilon", _tiny, False),
}
