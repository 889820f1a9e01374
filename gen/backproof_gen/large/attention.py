"""Attention with the head widths that fused kernels take, at lengths around their tiles."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from backproof.model.recipe import Pattern, Recipe
from backproof.tensors.arrays import Shape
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
    yield from _variants()


def _variants() -> Iterator[Recipe]:
    llama: dict[str, Any] = {"kv_heads": 2, "causal": True}
    about = "Four heads share two of keys, over {:,} positions."
    yield attention("grouped-64x515", about.format(515), 515, 64, **llama)
    yield attention("grouped-128x1031", about.format(1031), 1031, 128, batch=1, **llama)
    yield attention(
        "grouped-256-offset-data",
        "16 heads of 256 on two, time-major, with data whose mean is far from zero.",
        131,
        256,
        heads=16,
        patterns={
            "query": Pattern(kind="positive", high=2),
            "key": Pattern(kind="positive", high=2),
            "value": Pattern(kind="positive", edges=(1,)),
        },
        views={f"input/{port}": "swapped" for port in ("query", "key", "value")},
        **llama,
    )
    about = "gpt-oss's sinks and window of 128, so that most tiles are skipped."
    yield attention("window-sinks", about, 515, 64, more={"sinks": (4,)}, window=(127, 0), **llama)
    about = "131 queries continue from caches of up to 643 keys. The shortest has one key."
    yield attention(
        "bottom-right",
        about,
        131,
        64,
        batch=4,
        keys=643,
        lengths=True,
        alignment="bottom_right",
        **llama,
    )
    about = "Whole tiles of queries lie past the last key."
    yield attention("top-left", about, 515, 64, keys=131, causal=True, alignment="top_left")
    about = "Sequences that start inside tiles, under a soft cap."
    packed = {"boundaries": (2, 5)}
    yield attention(
        "packed-softcap", about, 643, 64, heads=2, more=packed, softcap=3.0, causal=True
    )
    about = "One bias for three samples, and a mask for each."
    pairs = {"bias": (1, 4, 259, 131), "mask": (3, 1, 259, 131)}
    yield attention("bias-mask", about, 259, 32, batch=3, keys=131, more=pairs, scale=0.25)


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
    lengths: bool = False,
    more: Mapping[str, Shape] | None = None,
    patterns: Mapping[str, Pattern] | None = None,
    **options: Any,
) -> Recipe:
    shared = options.get("kv_heads", heads)
    inputs = {
        "query": (batch, queries, heads * width),
        "key": (batch, keys or queries, shared * width),
        "value": (batch, keys or queries, shared * (values or width)),
        **({"lengths": (batch,)} if lengths else {}),
        **(more or {}),
    }
    data = {**EDGES, **(patterns or {})}
    return layer(f"attention/big-{name}", about, inputs, data, heads=heads, **options)
