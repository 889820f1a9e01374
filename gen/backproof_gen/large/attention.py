"""Attention with the head widths that fused kernels take, at lengths around their tiles."""

from collections.abc import Iterator, Mapping
from itertools import product

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.authoring import edges, layer, positive

UNIT = 3**0.5
"""Uniform values up to this have variance 1, and so have the scores."""
EDGES = {
    "query": Pattern(high=UNIT),
    "key": Pattern(high=UNIT),
    "value": edges(1),
    "upstream/y": edges(1),
}


def recipes() -> Iterator[Recipe]:
    for (row, width), (column, tile), side in product(
        enumerate((64, 96, 128)), enumerate((128, 256, 1024)), (-1, 1)
    ):
        length, causal = tile + side, side > 0 or (row + column) % 2 == 0
        name = f"{'causal-' * causal}{width}x{length}"
        about = f"Heads of {width} over {length:,} positions, beside a tile's end."
        yield attention(name, about, length, width, batch=1 if tile > 256 else 2, causal=causal)
    yield attention("64x256", "Whole tiles only, which takes the unmasked path.", 256, 64)
    yield attention("128x257", "The last tile has one key, and no causal mask.", 257, 128)
    yield attention("gpt2", "GPT-2's 12 heads of 64.", 512, 64, batch=1, heads=12, causal=True)
    yield attention("causal-64x300", "Two whole tiles of 128 and a part.", 300, 64, causal=True)
    yield attention(
        "peaked",
        "Scores three times as wide, so that a row's running maximum moves between tiles.",
        515,
        64,
        patterns={"query": Pattern(high=3 * UNIT)},
        causal=True,
    )
    yield attention("lengths", "Samples end inside tiles.", 385, 64, batch=5, heads=2, lengths=True)
    yield attention("cross", "An image's 1,024 queries on 77 keys.", 1024, 64, keys=77)
    yield attention("decode", "One query on 4,099 keys, which kernels split.", 1, 128, keys=4099)
    yield attention(
        "causal-lengths", "Both masks at once.", 385, 64, batch=4, causal=True, lengths=True
    )
    yield attention(
        "decode-lengths",
        "Samples that end thousands of keys apart, so that whole splits are masked.",
        2,
        64,
        batch=4,
        heads=1,
        keys=4099,
        lengths=True,
    )
    yield attention("queries-4099", "More queries than 2^12.", 4099, 64, batch=1, heads=2, keys=131)
    yield attention("causal-256x257", "Gemma's heads of 256.", 257, 256, heads=2, causal=True)
    yield attention("narrow-values", "Heads of 128 with values of 96.", 257, 128, values=96)
    yield attention("latent", "Heads of 192 with values of 128.", 257, 192, values=128, causal=True)
    yield attention("batch-65537", "More samples than a grid has rows.", 3, 8, batch=65537, heads=1)
    sums = {"value": positive(), "upstream/y": Pattern(high=64)}
    yield attention(
        "sum-32769-keys",
        "Positive values under 32,769 keys, which a 16-bit sum stops following.",
        3,
        64,
        batch=1,
        heads=1,
        keys=32769,
        patterns=sums,
    )


def attention(
    name: str,
    about: str,
    queries: int,
    width: int,
    *,
    batch: int = 2,
    heads: int = 4,
    keys: int | None = None,
    values: int | None = None,
    causal: bool = False,
    lengths: bool = False,
    patterns: Mapping[str, Pattern] | None = None,
) -> Recipe:
    inputs = {
        "query": (batch, queries, heads * width),
        "key": (batch, keys or queries, heads * width),
        "value": (batch, keys or queries, heads * (values or width)),
        **({"lengths": (batch,)} if lengths else {}),
    }
    data = {**EDGES, **(patterns or {})}
    return layer(f"attention/big-{name}", about, inputs, data, heads=heads, causal=causal)
