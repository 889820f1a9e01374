"""Dense layers at a language model's sizes, and with very long sums along each of their axes."""

from collections.abc import Iterator

from backproof.model.recipe import Recipe
from backproof_gen.large.authoring import edges, layer, positive

VOCABULARY = 50257
# Each of the three products then sums over one factor with large edges.
EDGES = {"input/x": edges(-1), "kernel": edges(-1), "upstream/y": edges(0)}


def recipes() -> Iterator[Recipe]:
    for name, about, x, units in (
        ("gpt2-head", "GPT-2's output layer.", (33, 768), VOCABULARY),
        ("50257-units", "Several tiles of rows onto GPT-2's vocabulary.", (131, 64), VOCABULARY),
        ("50257-features", "From GPT-2's vocabulary.", (67, VOCABULARY), 64),
        ("gpt2-mlp", "GPT-2's first feed-forward layer.", (4, 129, 768), 3072),
        ("odd-sizes", "No size is a multiple of any tile.", (131, 4099), 259),
        ("one-row", "One row, which takes a matrix-vector kernel.", (1, 4096), 1027),
        ("rows-32769", "One row more than 15 bits count.", (32769, 24), 40),
        ("rows-65537", "One row more than 16 bits count.", (65537, 17), 9),
    ):
        yield layer(f"dense/big-{name}", about, {"x": x}, EDGES, units=units)
    yield layer(
        "dense/big-batch-tanh",
        "Over 2^16 rows, in three axes, through an activation.",
        {"x": (257, 259, 16)},
        units=24,
        activation="tanh",
    )
    small = positive(1 / 16)
    for axis, x, units in (
        ("rows", (65539, 16), 24),
        ("features", (24, 65539), 16),
        ("units", (16, 24), 65539),
    ):
        yield layer(
            f"dense/big-sum-{axis}",
            f"Positive terms over 65,539 {axis}, which a 16-bit sum stops following.",
            {"x": x},
            {"input/x": positive(), "kernel": small, "upstream/y": small},
            units=units,
        )
    yield layer(
        "weightnorm_dense/big-4099",
        "Each norm is over 4,099 features.",
        {"x": (67, 4099)},
        {"direction": edges(0), "upstream/y": edges(0)},
        units=259,
    )
    yield layer(
        "biaffine/big-parser",
        "Two labels in the scorer of Dozat and Manning's parser.",
        {"x": (2, 41, 100), "other": (2, 41, 100)},
        {"input/x": edges(-1), "upstream/y": edges(-1)},
        units=2,
    )
