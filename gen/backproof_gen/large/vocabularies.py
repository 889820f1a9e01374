"""Look-ups in real vocabularies, and counts of look-ups, rows and repeats."""

from collections.abc import Iterator

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.authoring import edges, layer, positive

ZIPF = {"indices": Pattern(kind="zipf"), "table": Pattern(high=1)}


def recipes() -> Iterator[Recipe]:
    yield layer(
        "embedding/big-50257-rows",
        "Text-like look-ups in GPT-2's vocabulary.",
        {"indices": (4, 257)},
        ZIPF,
        rows=50257,
        units=96,
    )
    yield layer(
        "embedding/big-padding-3073",
        "One look-up more than PyTorch's first CUDA kernel takes, and many of the padding row.",
        {"indices": (3073,)},
        ZIPF,
        rows=1000,
        units=768,
        padding_index=0,
    )
    yield layer(
        "embedding/big-4099-units",
        "Rows wider than a block has threads.",
        {"indices": (131,)},
        {"table": Pattern(high=1)},
        rows=259,
        units=4099,
    )
    for count in (32769, 65537):
        yield layer(
            f"embedding/big-look-ups-{count}",
            f"{count:,} look-ups in as many rows.",
            {"indices": (count,)},
            {"table": Pattern(high=1)},
            rows=count,
            units=17,
        )
    for repeats in (700, 70000):
        yield layer(
            f"embedding/big-repeats-{repeats}",
            f"Two rows that each sum about {repeats:,} positive gradients.",
            {"indices": (2 * repeats,)},
            {"indices": Pattern(distinct=2), "upstream/y": positive(1 / 4)},
            rows=5,
            units=19,
        )
    yield layer(
        "hsigmoid/big-50257-classes",
        "Paths of 15 and 16 nodes, of which the root sums every sample's gradient.",
        {"x": (515, 64), "target": (515,)},
        {"kernel": Pattern(high=0.25), "upstream/y": edges(0)},
        classes=50257,
    )
