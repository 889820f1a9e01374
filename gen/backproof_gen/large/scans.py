"""Linear recurrences over many chunks."""

from collections.abc import Iterator

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.authoring import layer, positive

MAMBA, GLA = "selective_scan", "gated_linear_attention"


def between(low: float, high: float) -> Pattern:
    return Pattern(kind="positive", low=low, high=high)


def recipes() -> Iterator[Recipe]:
    # Step sizes of 0.01 to 0.1, as Mamba starts with, and memories of ten to a thousand steps.
    rates = {"delta": between(-4, -2.5), "a_log": between(-3, 0.5)}
    x, b = (1, 2049, 40), (1, 2049, 16)
    yield layer(
        "scan/big-mamba-2049",
        "One time step past the 2,048 that Mamba's kernel takes at once.",
        {"x": x, "delta": x, "z": x, "b": b, "c": b, "h0": (1, 40, 16)},
        rates,
        op=MAMBA,
    )
    x, b = (2, 33, 1027), (2, 33, 16)
    yield layer(
        "scan/big-mamba-1027-channels",
        "More channels than a block has threads add to the gradients of `b` and `c`.",
        {"x": x, "delta": x, "b": b, "c": b},
        op=MAMBA,
    )
    b = (1, 515, 64)
    yield layer(
        "scan/big-mamba-2-515",
        "Four heads of 32 in two groups, over two chunks of 256 and a tail.",
        {"x": (1, 515, 128), "delta": (1, 515, 4), "b": b, "c": b, "h0": (1, 128, 32)},
        rates,
        op=MAMBA,
        heads=4,
        groups=2,
    )
    keys = (1, 255, 128)
    yield layer(
        "scan/big-gla-255",
        "Two heads with keys of 64 and values of 96, one time step short of four chunks.",
        {"query": keys, "key": keys, "log_gate": keys, "value": (1, 255, 192)}
        | {"h0": (1, 2, 64, 96)},
        {"log_gate": between(-1 / 16, 0)},
        op=GLA,
        heads=2,
    )
    keys = (1, 2051, 16)
    yield layer(
        "scan/big-gla-sum-2051",
        "Gates near 1, so that the state and its gradient sum thousands of like terms.",
        {"query": keys, "key": keys, "value": keys, "log_gate": (1, 2051, 1), "h0": (1, 1, 16, 16)},
        {"log_gate": between(-(2**-10), 0), "": positive(1 / 8)},
        op=GLA,
        scalar_gate=True,
    )
