"""The cases in which a kernel is tried: the plain call, and what its author may not think of."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from backproof.functions.data import MOST_GAIN, edge_gains, small_gains
from backproof.functions.recording import Recorder
from backproof.model.case import Step
from backproof.model.golden import Golden
from backproof.model.plan import plan
from backproof.system.errors import Refused
from backproof.tensors.names import role_of
from backproof.tensors.strides import Layout

T = TypeVar("T")


class Variant(NamedTuple):
    about: str
    """Completes "it fails only with"."""
    goldens: Callable[[Recorder, Golden], Iterator[Golden]]
    needs_mutable: bool = False
    without: tuple[str, ...] = ()
    """The dtypes whose range is too narrow for it."""


def _derived(golden: Golden, label: str, **changes: Any) -> Golden:
    """The same numbers in another case, which may compute fewer of them."""
    id = f"{golden.case.nodes[0].name}/{label}"
    case = msgspec.structs.replace(golden.case, id=id, **changes)
    (names,) = plan(case)

    def kept(steps: Mapping[int, dict[str, T]]) -> dict[int, dict[str, T]]:
        return {0: {name: steps[0][name] for name in names}}

    codes = {dtype: kept(steps) for dtype, steps in golden.element_scales.items()}
    return Golden(case, kept(golden.expected), kept(golden.scales), golden.dtypes, {}, codes)


def _strided(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    least_axes: dict[Layout, int] = {"transposed": 2, "offset": 2, "swapped": 3}
    given = basic.case.steps[0].tensors
    for layout, least in least_axes.items():
        if strides := {name: layout for name, value in given.items() if value.ndim >= least}:
            yield _derived(basic, f"strided-{layout}", strides=strides)


def _broadcast(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    given = basic.case.steps[0].tensors
    if names := [k for k, v in given.items() if role_of(k) == "upstream" and v.size > 1]:
        golden = recorder.record("broadcast", broadcast=True)
        yield _derived(golden, "broadcast", strides=dict.fromkeys(names, "broadcast"))


def _second_call(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    """Two nodes, so both forward passes come before either backward pass."""
    again = recorder.record("second-call", f"{recorder.subject.name[:58]}_again")
    dtypes = tuple(dtype for dtype in basic.dtypes if dtype in again.dtypes)
    codes = {d: {0: basic.element_scales[d][0] | again.element_scales[d][0]} for d in dtypes}
    expected, scales = basic.expected[0] | again.expected[0], basic.scales[0] | again.scales[0]
    both = Golden(basic.case, {0: expected}, {0: scales}, dtypes, {}, codes)
    step = Step(tensors=basic.case.steps[0].tensors | again.case.steps[0].tensors)
    yield _derived(both, "second-call", nodes=basic.case.nodes + again.case.nodes, steps=(step,))


def _no_grad(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    node, variables = recorder.subject.name, recorder.subject.variables
    frozen = {f"no-grad-{name}": [name] for name in variables if variables[1:]}
    if variables[2:]:
        frozen |= {f"no-grad-but-{one}": [k for k in variables if k != one] for one in variables}
    for label, names in frozen.items():
        yield _derived(basic, label, frozen=tuple(f"{node}/input/{name}" for name in names))
    if variables:
        inputs = {k: v for k, v in basic.case.steps[0].tensors.items() if role_of(k) == "input"}
        yield _derived(basic, "no-grad", steps=(Step(mode="infer", tensors=inputs),))


def _edges(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    """With smaller values, if the largest are too much for the reference in some dtype."""
    try:
        golden = recorder.record("edges", gains=partial(edge_gains, most=MOST_GAIN))
    except Refused:
        golden = None
    enough = golden is not None and set(basic.dtypes) <= set(golden.dtypes)
    if golden and enough:
        yield golden
    else:
        yield recorder.record("edges", gains=partial(edge_gains, most=2))


def _small(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    if any((small_gains(shape) < 1).any() for shape in recorder.subject.drawn.values()):
        yield recorder.record("small", gains=small_gains, without=VARIANTS["small"].without)


def _overwrite(recorder: Recorder, basic: Golden) -> Iterator[Golden]:
    yield _derived(basic, "overwrite")


VARIANTS = {
    "strided": Variant("tensors that are not contiguous", _strided, needs_mutable=True),
    "broadcast": Variant("a broadcast upstream gradient", _broadcast, needs_mutable=True),
    "second-call": Variant("a second call before the first's backward pass", _second_call),
    "no-grad": Variant("inputs that need no gradient", _no_grad),
    "edges": Variant("large values at the ends of axes and tiles", _edges),
    "small": Variant(
        "rows of small values, where an epsilon matters", _small, without=("float16",)
    ),
    "overwrite": Variant("a demand that it leave what it is given alone", _overwrite, True),
}


def labelled(golden: Golden, about: str, provenance: dict[str, str]) -> Golden:
    case = msgspec.structs.replace(golden.case, about=about)
    return replace(golden, case=case, provenance=provenance)
