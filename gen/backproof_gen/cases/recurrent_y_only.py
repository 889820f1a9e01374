"""Recurrent layers for a backend that takes `x`, gives `y` and keeps its states out of sight.

A node must yield all its outputs, `h_n` and `c_n` among them, unless it feeds another. So here the
recurrent layer feeds a dense one with an identity kernel and a zero bias, which hands `y` on and
its gradient back without rounding. A backend that does yield the states has them compared.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.recurrent_words import TWICE, WORDS, Call

# Open gates, which let an LSTM's cell state add up over time.
OPEN = Draw(low=3, high=5, kind="positive", bits=8)


def cases() -> Iterator[Case]:
    for op in ("rnn", "lstm", "gru"):
        yield from _options(op)
        yield from _sizes(op)
        yield from _calls(op)
        yield from _directions_and_padding(op)
    why = "Open gates let the cell state add up, beyond any limit that a kernel might clip it to."
    yield _y_only("lstm", "growing-cell", "", why, calls=[Call(batch=2, time=12)], bias=OPEN)


def _options(op: str) -> Iterator[Case]:
    rows = ["last", "bias2"]
    rows += {
        "rnn": ["relu", "sigmoid", "linear"],
        "lstm": ["sigmoid", "bidirectional-bias2"],
        "gru": ["sigmoid", "bias0", "resetbefore", "resetbefore-bias2-last"],
    }[op]
    for words in rows:
        yield _y_only(op, words, words)
    why = "The upper layer's dx is the lower one's upstream gradient."
    yield _y_only(op, "chain-last", "bias2-last", why, depth=2, calls=[Call()])


def _sizes(op: str) -> Iterator[Case]:
    row = partial(_y_only, op)
    tiny = [Call(batch=2, time=3)]
    why = "The smallest case that carries a gradient through time twice."
    yield row("three-time-steps", "", why, calls=tiny, features=4, units=2)
    why = "Every time step but the last gets its gradient through the state alone."
    yield row("three-time-steps-last", "last", why, calls=tiny, features=4, units=2)
    why = "33 time steps, which fill a chunk of 32 and leave a tail."
    yield row("long", "", why, calls=[Call(batch=2, time=33)], features=1)

    why = "All axes have one size, so swapping two raises no error."
    yield row("equal-sizes", "", why, calls=[Call(batch=3, time=3)] * 2, features=3)
    why = "A batch axis of size 1, which a squeeze would drop."
    yield row("one-sample", "", why, calls=[Call(batch=1, time=5)] * 2)
    yield row("one-unit", "", "One unit and one feature.", features=1, units=1)

    why = "One axis passes a vector width and leaves a tail."
    yield row("tail-units", "", why, calls=tiny, units=19)
    yield row("tail-features", "", why, calls=tiny, features=35, units=4)
    yield row("tail-batch", "last", why, calls=[Call(batch=67, time=4)])


def _calls(op: str) -> Iterator[Case]:
    row = partial(_y_only, op)
    why = "The second call is shorter, so buffers still hold the end of the first."
    yield row("shorter-second-call", "", why, calls=[Call(time=7), Call(time=4)])
    why = "The batch shrinks, as at the end of an epoch, and then outgrows the first."
    yield row("changing-batch", "last", why, calls=[Call(), Call(batch=1), Call(batch=7)])
    why = "The second call's gradients are exactly zero, whatever the first left behind."
    yield row("zero-upstream", "", why, calls=[Call(), Call(upstream=0)])
    why = "Every inference call starts from zeros."
    yield row("infer-twice", "", why, calls=[Call(mode="infer")] * 2)
    why = "Inference neither continues from a training call nor disturbs the next."
    yield row("infer-between", "last", why, calls=[Call(), Call(mode="infer"), Call()])


def _directions_and_padding(op: str) -> Iterator[Case]:
    """For a backend that hides its states but has more than one plain sweep."""
    for words in ("lengths-last", "reverse-lengths", "bidirectional-lengths-timemajor"):
        yield _y_only(op, words, words, calls=[Call()])


def exact(shape: tuple[int, ...] | None = None, high: float = 1.0) -> Draw:
    """Values that both 16-bit types hold. The smallest stay clear of float16's subnormals."""
    return Draw(shape, low=high / 64, high=high, bits=8)


def _y_only(
    op: str,
    name: str,
    words: str,
    why: str = "",
    *,
    calls: Sequence[Call] = TWICE,
    features: int = 2,
    units: int = 3,
    depth: int = 1,
    bias: Draw | None = None,
) -> Case:
    """Build `op/y-only-name`: a chain of `depth` recurrent nodes, and then the identity."""
    entries = [WORDS[word] for word in words.split("-") if word]
    options = {key: value for _, settings in entries for key, value in settings.items()}
    ragged = options.pop("ragged", False)
    below: dict[str, Any] = options | {"return_sequences": True}
    layers = [node(op, f"lower{n}", units=units, **below) for n in range(depth - 1)]
    layers.append(node(op, units=units, **options))
    first = layers[0].node.name
    width = units * (2 if options.get("direction") == "bidirectional" else 1)

    initial: dict[str, Data] = {
        "*/weight/kernel_*": exact(high=min(1, math.sqrt(3 / features))),
        "*/weight/recurrent_kernel_*": exact(high=min(1, math.sqrt(3 / units))),
        "identity/weight/kernel": np.eye(width),
        "identity/weight/bias": np.zeros(width),
    }
    if options.get("biases") != 0:
        initial["*/weight/*bias_*"] = bias or exact(high=0.5)

    def tensors(call: Call) -> dict[str, Data]:
        axes = (call.time, call.batch) if options.get("time_major") else (call.batch, call.time)
        given: dict[str, Data] = {f"{first}/input/x": exact((*axes, features))}
        if ragged:
            given[f"{first}/input/lengths"] = list(call.lengths)
        if call.mode == "train":
            given["identity/upstream/y"] = exact(high=call.upstream)
        return given

    phrases = ", ".join(phrase for phrase, _ in entries)
    sentences = ["No state is given or required.", why, phrases and f"With {phrases}."]
    return case(
        f"{op}/y-only-{name}",
        " ".join(filter(None, sentences)),
        nodes=[*layers, node("dense", "identity", units=width)],
        initial=initial,
        steps=[step(tensors(call), mode=call.mode) for call in calls],
    )
