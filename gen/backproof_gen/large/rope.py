"""Rotary position embeddings over a long context, and over many rows."""

from collections.abc import Iterator

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.authoring import layer


def recipes() -> Iterator[Recipe]:
    about = "Llama 3's heads of 128 over 4,099 positions."
    yield layer("rope/big-llama", about, {"x": (1, 4099, 3 * 128)}, heads=3, base=500000.0)
    yield layer(
        "rope/big-batch-65537",
        "More samples than a grid has rows, each with one token at its own position.",
        {"x": (65537, 1, 16), "positions": (65537, 1)},
        {"positions": Pattern(kind="zipf")},
        interleaved=True,
        rotary_dim=8,
    )
