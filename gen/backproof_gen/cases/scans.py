"""The linear recurrences. Their kernels work in chunks, so the lengths matter most."""

from collections.abc import Iterator, Mapping

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Shape
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

SIZES = {"batch": (2,), "time": (5,)}
MAMBA = Specimen(
    "selective_scan", SIZES | {"channels": (3,), "groups * state": (4,)}, family="scan"
)
MAMBA_2 = MAMBA.but({"channels": (8,), "heads": (4,), "groups * state": (6,)}, heads=4, groups=2)
GLA = Specimen(
    "gated_linear_attention",
    SIZES | {"features": (6,), "values": (8,), "heads": (2,)},
    {"heads": 2},
    "scan",
)
ONE = (1,)


def between(low: float, high: float) -> Draw:
    return Draw(low=low, high=high, kind="positive")


# A state keeps about a third over 32 time steps, so what crosses a chunk's end still counts.
SLOW: dict[str, dict[str, Data]] = {
    "selective_scan": {"input/delta": between(-2, 0), "weight/a_log": between(-3, -2)},
    "gated_linear_attention": {"input/log_gate": between(-1 / 16, 0)},
}


def _scan(
    specimen: Specimen,
    name: str,
    about: str,
    *sizes: Mapping[str, Shape],
    data: Mapping[str, Data | None] = {},
    carry: bool = False,
) -> Case:
    """A pass for each change of sizes, or else two. `data` replaces tensors, or drops them."""
    op = specimen.op
    named = {f"{op}/{key}": value for key, value in data.items()}
    weights = {k: v for k, v in named.items() if "/weight/" in k and v is not None}
    steps = []
    for number, changed in enumerate(sizes or ({}, {})):
        tensors = specimen.but(changed).tensors() | named
        carried = carry and number > 0
        dropped = {*weights, f"{op}/input/h0"} if carried else weights.keys()
        kept = {k: v for k, v in tensors.items() if v is not None and k not in dropped}
        steps.append(step(kept, carry=carried))
    id = f"scan/{op.replace('_', '-')}-{name}"
    return case(id, about, nodes=[node(op, **specimen.options)], steps=steps, initial=weights)


def lengths(*times: int) -> list[dict[str, Shape]]:
    return [{"time": (time,)} for time in times]


def cases() -> Iterator[Case]:
    for specimen in (MAMBA, GLA):
        yield from trials(specimen)
        yield from _states(specimen)
    yield from _chunks()
    yield from _selective_scans()
    yield from _gated_attention()


def _states(specimen: Specimen) -> Iterator[Case]:
    slow = SLOW[specimen.op]
    yield _scan(
        specimen,
        "y-only",
        "No initial state, and no gradient on the final one.",
        data={"input/h0": None, "upstream/h_n": None},
    )
    yield _scan(
        specimen,
        "final-state-only",
        "Only the final state has a gradient.",
        {},
        data={**slow, "upstream/y": None},
    )
    yield _scan(
        specimen.but({"batch": ONE, "time": (2,), "features": (2,), "values": (4,)}),
        "no-initial-state",
        "The final state has a gradient, though there is no initial one.",
        {},
        data={"input/h0": None},
    )
    yield _scan(
        specimen,
        "carried",
        "Each call starts from the last one's final state. One has a single time step.",
        *lengths(5, 1, 3),
        data=slow,
        carry=True,
    )


def _chunks() -> Iterator[Case]:
    narrow = {"batch": ONE, "channels": (2,), "groups * state": (3,)}
    narrow |= {"heads": ONE, "features": (2,), "values": (3,)}
    for specimen, name, chunks in (
        (MAMBA.but(narrow), "chunk", (16, 32, 64)),
        (MAMBA.but(narrow, heads=1), "heads-chunk", (64,)),
        (GLA.but(narrow, heads=1), "chunk", (16, 32, 64)),
    ):
        for chunk in chunks:
            yield _scan(
                specimen,
                f"{name}-{chunk}",
                f"A time step more than a chunk of {chunk}, a whole chunk, and a step less.",
                *lengths(chunk + 1, chunk, chunk - 1),
                data=SLOW[specimen.op],
            )


def _selective_scans() -> Iterator[Case]:
    gated: dict[str, Data] = {"input/z": Draw(high=3)}
    yield _scan(MAMBA, "gated", "Mamba's, with every input and weight.", data=gated)
    yield _scan(
        MAMBA.but({"channels": (4,), "groups * state": (6,)}, groups=2),
        "groups",
        "Two channels share each `b` and `c`.",
        {},
    )
    yield _scan(
        MAMBA.but(softplus=False, bias=False, skip=False),
        "bare",
        "The recurrence alone, with `delta` as the step size.",
    )
    short = MAMBA.but({"batch": ONE, "time": (3,), "groups * state": (2,)}, skip=False)
    yield _scan(
        short.but(softplus=False),
        "bias-without-softplus",
        "The bias is added without softplus too, and makes one channel's step sizes negative.",
        {},
        data={"input/delta": between(0.25, 0.5), "weight/delta_bias": [0.5, -0.75, 0.25]},
    )
    yield _scan(
        short.but(bias=False),
        "tiny-steps",
        "Step sizes near 3e-5 make all of the output, so that a floor on them shows.",
        {},
        data={"input/delta": between(-11, -10), "input/h0": None},
    )
    yield _scan(MAMBA_2, "heads", "Mamba-2's: four heads in two groups.", data=gated)
    yield _scan(
        MAMBA_2.but({"batch": ONE, "time": (19,)}, bias=False),
        "heads-y-only",
        "Mamba-2's without a bias, an initial state or a gradient on the final one.",
        {},
        data={"input/h0": None, "upstream/h_n": None},
    )
    yield _scan(
        MAMBA.but({"batch": ONE, "time": (3,), "channels": (67,), "groups * state": (2,)}),
        "67-channels",
        "The channels fill any vector register and leave a tail.",
        {},
        data=gated,
    )
    yield _scan(
        MAMBA.but({"batch": ONE, "channels": ONE, "groups * state": ONE}),
        "size-1",
        "One sample, one channel and one number of state, and then one time step too.",
        *lengths(3, 1),
    )
    levels = np.array([96, -1, 0.5, -96, 48, 2, -12], np.float32)
    yield _scan(
        MAMBA.but({"time": (7,)}),
        "saturated",
        "Arguments of softplus up to 96, whose exponentials overflow, and down to -96.",
        {},
        data={
            "input/delta": levels[np.add.outer(np.add.outer([0, 3], range(7)), [0, 2, 4]) % 7],
            "weight/a_log": between(-5, -4),
        },
    )
    yield _scan(
        MAMBA.but({"batch": ONE, "time": (19,), "channels": (4,), "heads": (2,)}, heads=2),
        "fast-decay",
        "One head's log-decays add up to less than -88 in 16 steps, and the other's are mild.",
        {},
        data={"input/delta": between(0.5, 1.5), "weight/a_log": [2.25, -1.5]},
    )


def _gated_attention() -> Iterator[Case]:
    yield _scan(GLA, "basic", "Two heads, with both states and their gradients.")
    yield _scan(GLA.but(scale=1.5), "scale", "A given scale.", {})
    yield _scan(
        GLA.but({"time": (19,), "batch": ONE}, scalar_gate=True),
        "scalar-gate",
        "One gate for each head.",
        {},
    )
    yield _scan(GLA, "open-gates", "Gates of 1.", {}, data={"input/log_gate": between(0, 0)})
    one_head = GLA.but({"batch": ONE, "time": (3,)}, heads=1)
    yield _scan(
        one_head,
        "67-features",
        "The keys and then the values fill any vector register and leave a tail.",
        {"features": (67,), "values": (2,)},
        {"features": (2,), "values": (67,)},
    )
    yield _scan(
        one_head,
        "size-1",
        "Keys of one feature, values of one, and then one time step too.",
        {"features": ONE},
        {"values": ONE},
        {"features": ONE, "values": ONE, "time": ONE},
    )
    log_gate = draw(between(-0.25, 0), (1, 19, 6), seed_of("fast-decay"))
    log_gate[..., ::3] -= 8
    yield _scan(
        GLA.but({"time": (19,), "batch": ONE}),
        "fast-decay",
        "Some features' log-gates add up to less than -88 in 16 steps, and the others are mild.",
        {},
        data={"input/log_gate": log_gate},
    )
