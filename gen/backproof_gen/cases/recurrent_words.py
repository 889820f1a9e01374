"""The words that name recurrent cases, and the case that a string of them describes.

With no word, a case is one forward layer with one bias and a zero initial state. It reads
batch-major sequences of equal length, and every output gets an upstream gradient.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from backproof import Case
from backproof_gen import Draw, case, node, step

# Inputs large enough to reach the flat parts of a hard sigmoid.
STEEP = 4.0

# Each word has a phrase for `about`, and sets options of the op or one of these:
# `given` (initial states), `upstream` (outputs with a gradient), `ragged` and `x`.
WORDS: dict[str, tuple[str, dict[str, Any]]] = {
    # The cuDNN subset.
    "stacked": ("two layers", {"layers": 2}),
    "bidirectional": ("both directions", {"direction": "bidirectional"}),
    "lengths": ("a length per sample", {"ragged": True}),
    "timemajor": ("time before batch", {"time_major": True}),
    "state": ("a given initial state", {"given": {"h0", "c0"}}),
    "h0": ("h0 given and c0 omitted", {"given": {"h0"}}),
    "c0": ("c0 given and h0 omitted", {"given": {"c0"}}),
    "bias0": ("no bias", {"biases": 0}),
    "bias2": ("two biases", {"biases": 2}),
    "dy": ("a gradient on y alone", {"upstream": {"y"}}),
    "dstate": ("a gradient on the final state alone", {"upstream": {"h_n", "c_n"}}),
    "dh": ("a gradient on h_n alone", {"upstream": {"h_n"}}),
    "dc": ("a gradient on c_n alone", {"upstream": {"c_n"}}),
    "dydh": ("no gradient on c_n", {"upstream": {"y", "h_n"}}),
    "dydc": ("no gradient on h_n", {"upstream": {"y", "c_n"}}),
    "dropout": ("dropout between layers", {"dropout": 0.375}),
    # The rarer options. cuDNN has relu, but for the Elman cell only.
    "relu": ("relu activation", {"activation": "relu"}),
    "sigmoid": ("sigmoid activation", {"activation": "sigmoid"}),
    "softsign": ("softsign activation", {"activation": "softsign"}),
    "linear": ("no activation", {"activation": "linear"}),
    "hardgates": ("hard gates of slope 1/6", {"gate_activation": "hard_sigmoid", "x": STEEP}),
    "fifthgates": (
        "hard gates of slope 1/5",
        {"gate_activation": "hard_sigmoid_fifth", "x": STEEP},
    ),
    "resetbefore": ("the reset before the product", {"reset_after": False}),
    "deep": ("three layers", {"layers": 3}),
    "deeper": ("four layers", {"layers": 4}),
    "reverse": ("a reverse sweep", {"direction": "reverse"}),
    "last": ("the last output alone", {"return_sequences": False}),
    "repeat": ("outputs repeated over the padding", {"padded_output": "repeat"}),
    "processing": ("outputs in processing order", {"output_order": "processing"}),
    "statedropout": ("recurrent dropout", {"recurrent_dropout": 0.25}),
}


@dataclass(frozen=True, kw_only=True)
class Call:
    """One step. By default, batch, time, features and units all differ in size."""

    batch: int = 5
    time: int = 4
    lengths: Sequence[int] = (2, 4, 1, 3, 2)
    """Used with the word `lengths`."""
    mode: Literal["train", "infer"] = "train"
    carry: bool = False
    upstream: float = 1.0
    """The largest upstream gradient."""


# Packed sequences take one path when the lengths are sorted and another when they are not.
TWICE = (Call(lengths=(4, 3, 3, 2, 1)), Call())


def recurrent_case(
    op: str,
    name: str,
    words: str,
    why: str = "",
    *,
    calls: Sequence[Call] = TWICE,
    features: int = 2,
    units: int = 3,
    x: float = 1.0,
    states: Mapping[str, Draw] | None = None,
    weights: Mapping[str, Draw] | None = None,
) -> Case:
    """Build the case `op/name`. `x` is the largest input; `weights` is keyed by glob."""
    entries = [WORDS[word] for word in words.split("-") if word]
    options = {key: value for _, settings in entries for key, value in settings.items()}
    given = options.pop("given", set())
    upstream = options.pop("upstream", {"y", "h_n", "c_n"})
    ragged = options.pop("ragged", False)
    high = options.pop("x", x)
    ports = ("h0", "c0") if op == "lstm" else ("h0",)
    outputs = ("y", "h_n", "c_n") if op == "lstm" else ("y", "h_n")

    def tensors(call: Call) -> dict[str, Draw | list[int]]:
        axes = (call.time, call.batch) if options.get("time_major") else (call.batch, call.time)
        # The padding is as random as the rest, so that reading it shows.
        wanted: dict[str, Draw | list[int]] = {"input/x": Draw((*axes, features), high=high)}
        if ragged:
            wanted["input/lengths"] = list(call.lengths)
        if not call.carry:
            wanted |= {f"input/{p}": (states or {}).get(p, Draw()) for p in ports if p in given}
        if call.mode == "train":
            wanted |= {f"upstream/{o}": Draw(high=call.upstream) for o in outputs if o in upstream}
        return {f"{op}/{key}": value for key, value in wanted.items()}

    phrases = ", ".join(phrase for phrase, _ in entries)
    return case(
        f"{op}/{name}",
        " ".join(filter(None, [why, phrases and f"With {phrases}."])),
        nodes=[node(op, units=units, **options)],
        initial={f"{op}/weight/{glob}": draw for glob, draw in (weights or {}).items()},
        steps=[step(tensors(call), mode=call.mode, carry=call.carry) for call in calls],
    )
