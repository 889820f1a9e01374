"""Recurrent layers at awkward sizes, on hard numbers, and over several calls of one object."""

from collections.abc import Iterator
from functools import partial

from backproof import Case
from backproof_gen import Draw
from backproof_gen.cases.recurrent_words import Call, recurrent_case


def cases() -> Iterator[Case]:
    for op in ("rnn", "lstm", "gru"):
        yield from _sizes(op)
        yield from _hard_numbers(op)
        yield from _calls(op)
        yield from _inference(op)
    yield from _cell_state()
    for words in ("resetbefore", "state-resetbefore"):
        yield recurrent_case("gru", words, words, "The original GRU, the only one that some have.")


def _sizes(op: str) -> Iterator[Case]:
    row = partial(recurrent_case, op)
    yield row(
        "basic",
        "",
        "The smallest case that carries a gradient through time twice.",
        calls=[Call(batch=2, time=3)],
        features=4,
        units=2,
    )

    why = "All axes have one size, so swapping two raises no error."
    square = [Call(batch=3, time=3)] * 2
    yield row("equal-sizes", "state-bias2", why, calls=square, features=3)
    yield row("equal-sizes-timemajor", "timemajor-state-bias2", why, calls=square, features=3)

    yield row(
        "one-sample",
        "stacked-bidirectional-state",
        "A batch axis of size 1, which a squeeze would drop.",
        calls=[Call(batch=1, time=5)] * 2,
    )
    yield row(
        "one-time-step",
        "bidirectional-state-bias2",
        "The first time step is also the last.",
        calls=[Call(time=1)] * 2,
    )
    yield row("one-unit", "state", "One unit and one feature.", features=1, units=1)
    why = "Three dropout masks: with two, counting them backwards from the first changes nothing."
    yield row("deeper-dropout", "deeper-dropout", why, calls=[Call()])

    # The recurrent kernel grows with the square of the units, so a gated cell has fewer.
    tiny = [Call(batch=2, time=3)]
    why = "One axis passes a vector width and leaves a tail."
    yield row("tail-units", "state", why, calls=tiny, units=67 if op == "rnn" else 19)
    yield row("tail-features", "bias2", why, calls=tiny, features=67, units=4)
    yield row("tail-batch", "state", why, calls=[Call(batch=67, time=4)])

    yield row(
        "lengths-unsorted",
        "bidirectional-lengths-state-bias2",
        "Sorting by length is not its own inverse here, and the states must follow it.",
        calls=[Call(time=6, lengths=(2, 6, 1, 5, 3)), Call(time=6, lengths=(1, 2, 4, 6, 4))],
    )
    yield row(
        "lengths-all-short",
        "bidirectional-lengths-state",
        "No sample fills the time axis.",
        calls=[Call(time=7, lengths=(3, 5, 1, 4, 2)), Call(time=7, lengths=(3, 3, 3, 3, 3))],
    )


def _hard_numbers(op: str) -> Iterator[Case]:
    row = partial(recurrent_case, op)
    yield row("saturated", "state", "Most gates are within rounding of their limits.", x=24)
    yield row(
        "saturated-overflow",
        "state",
        "Some gates' inputs are so large that exp overflows in float32.",
        x=160,
        calls=[Call(batch=11, time=6)],
    )
    yield row(
        "tiny-upstream",
        "state",
        "Gradients near 1e-12, which any absolute tolerance would wave through.",
        calls=[Call(upstream=1e-12)] * 2,
    )
    yield row(
        "zero-upstream",
        "state",
        "The second call's gradients are exactly zero, whatever the first left behind.",
        calls=[Call(), Call(upstream=0)],
    )
    yield row(
        "long",
        "state",
        "257 time steps, one more than a byte can count.",
        calls=[Call(batch=2, time=257)],
        features=1,
    )


def _calls(op: str) -> Iterator[Case]:
    row = partial(recurrent_case, op)
    yield row(
        "shorter-second-call",
        "bidirectional",
        "The second call is shorter, so buffers still hold the end of the first.",
        calls=[Call(time=7), Call(time=4)],
    )
    yield row(
        "carry-train",
        "stacked-state",
        "Each call starts from the last one's final state, and no gradient crosses over.",
        calls=[Call(), Call(carry=True), Call(carry=True, time=6)],
    )
    yield row(
        "carry-infer",
        "lengths",
        "A stream in two pieces, then a new one that starts from zeros.",
        calls=[Call(mode="infer"), Call(mode="infer", carry=True), Call(mode="infer")],
    )
    yield row(
        "infer-twice",
        "",
        "Every inference call starts from zeros, the last one on a larger batch.",
        calls=[Call(mode="infer"), Call(mode="infer"), Call(mode="infer", batch=7)],
    )
    yield row(
        "dropout-at-inference",
        "stacked-dropout",
        "Inference ignores the mask and does not rescale.",
        calls=[Call(mode="infer")] * 2,
    )
    yield row(
        "statedropout-at-inference",
        "state-statedropout",
        "Inference ignores the recurrent mask and does not rescale.",
        calls=[Call(mode="infer")] * 2,
    )


def _inference(op: str) -> Iterator[Case]:
    rows = ["stacked-bidirectional-lengths-timemajor-state-bias2", "reverse-lengths-bias0-last"]
    rows += {"rnn": ["relu"], "lstm": ["hardgates"], "gru": ["resetbefore"]}[op]
    for words in rows:
        why = "Inference often has a kernel of its own, which saves nothing for a backward pass."
        yield recurrent_case(op, f"infer-{words}", words, why, calls=[Call(mode="infer")])


def _cell_state() -> Iterator[Case]:
    """What the LSTM's second state adds. The combinations give both states or neither."""
    row = partial(recurrent_case, "lstm")
    for words in ("h0", "c0", "state-dh", "state-dc", "state-dydh", "state-dydc"):
        yield row(words, words)
    yield row(
        "large-cell",
        "state",
        "The cell state starts far beyond any limit that a kernel might clip it to.",
        states={"c0": Draw(low=2, high=300)},
    )
    yield row(
        "growing-cell",
        "",
        "Open gates let the cell state add up over 60 time steps.",
        calls=[Call(batch=2, time=60)],
        features=4,
        weights={"bias_*": Draw(low=3, high=5, kind="positive")},
    )
