"""Attention as language models use it, at head widths that fused kernels take."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Array, Shape
from backproof.tensors.names import qualify
from backproof.tensors.strides import Layout
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.masked_logits import WIDTH, masked_logits

UNIT = 3**0.5
"""Uniform values up to this have variance 1, and so have the scores."""
TOP: dict[str, Any] = {"causal": True, "alignment": "top_left"}
BOTTOM: dict[str, Any] = {"causal": True, "alignment": "bottom_right"}


def cases() -> Iterator[Case]:
    yield from _grouped()
    yield from _positions()
    yield from _masks()
    yield from _scores()


def attention(
    name: str,
    about: str,
    sizes: tuple[int, int, int, int],
    inputs: Mapping[str, Data] = {},
    *,
    values: int | None = None,
    upstream: Data | None = None,
    infer: bool = False,
    views: Mapping[str, Layout] = {},
    heads: int = 2,
    **options: Any,
) -> Case:
    """One step. `sizes` are the batch, the queries, the keys and the width of a head."""
    batch, queries, keys, width = sizes
    shared = options.get("kv_heads", heads)
    given: dict[str, Data] = {
        "query": Draw((batch, queries, heads * width), high=UNIT, bits=8),
        "key": Draw((batch, keys, shared * width), high=UNIT, bits=8),
        "value": Draw((batch, keys, shared * (values or width)), bits=8),
        **inputs,
    }
    tensors = qualify(given, "attention", "input")
    if not infer:
        tensors["attention/upstream/y"] = Draw(bits=8) if upstream is None else upstream
    return case(
        f"attention/{name}",
        about,
        nodes=[node("attention", heads=heads, **options)],
        strides=qualify(views, "attention", "input"),
        steps=[step(tensors, mode="infer" if infer else "train")],
    )


def drawn(name: str, shape: Shape, **pattern: Any) -> Array:
    return draw(Draw(bits=8, **pattern), shape, seed_of("attention", name))


def terms(*shape: int) -> Draw:
    return Draw(shape, high=2, bits=8)


def _mask(name: str, *shape: int) -> Array:
    """Hides a third of the keys, but leaves each query one."""
    mask = drawn(name, shape, kind="mask").astype(np.int64)
    rows = mask.reshape(-1, shape[-1])
    rows[np.arange(len(rows)), np.arange(len(rows)) % shape[-1]] = 1
    return mask


def _grouped() -> Iterator[Case]:
    about = "Each of two heads of keys serves three consecutive heads of queries."
    yield attention("grouped", about, (2, 3, 5, 8), heads=6, kv_heads=2)
    about = "Grouped heads of 16 under the causal mask, as in Llama."
    yield attention("grouped-causal", about, (1, 5, 5, 16), heads=4, kv_heads=2, causal=True)
    about = "All heads of 32 share one of keys, and the samples have their own lengths."
    yield attention("multi-query", about, (2, 2, 4, 32), {"lengths": [4, 3]}, kv_heads=1)
    about = "Grouped heads whose values are wider than their keys."
    yield attention("grouped-wide-values", about, (1, 3, 4, 8), values=16, heads=4, kv_heads=2)
    about = "Heads of 64 under the causal mask, with no other option."
    yield attention("causal-heads-of-64", about, (1, 4, 4, 64), causal=True)
    about = "Heads of 16 and unequal lengths, with no other option."
    yield attention("heads-of-16", about, (2, 3, 4, 16))


def _positions() -> Iterator[Case]:
    about = "The first query sees the first key, so the last keys get no gradient."
    yield attention("top-left-fewer-queries", about, (2, 3, 6, 8), **TOP)
    about = "A single query sees only the first key, so it cannot do without the mask."
    yield attention("top-left-one-query", about, (1, 1, 3, 8), infer=True, **TOP)
    about = "The last queries see every key, and nothing past the end."
    yield attention("top-left-more-queries", about, (1, 7, 3, 16), **TOP)
    about = "The last query sees the last key, as when a prompt continues from a cache."
    yield attention("bottom-right-fewer-queries", about, (1, 3, 7, 16), **BOTTOM)
    about = "The first three queries see no key, so their outputs are zero."
    yield attention("bottom-right-more-queries", about, (2, 7, 4, 8), **BOTTOM)
    about = "Each sample's last query is at its own last key, not at the end of the padding."
    yield attention("bottom-right-lengths", about, (2, 3, 6, 8), {"lengths": [4, 6]}, **BOTTOM)
    about = "One query of grouped heads sees the last four keys of its sample's cache."
    more = {"kv_heads": 1, "window": (3, 0), **BOTTOM}
    yield attention("window-decode", about, (2, 1, 7, 16), {"lengths": [7, 5]}, infer=True, **more)
    about = "Each query sees its own key and the two before it."
    yield attention("window-causal", about, (1, 7, 7, 16), causal=True, window=(2, 0))
    about = "One key before and two after, without the causal mask."
    yield attention("window-two-sided", about, (2, 6, 6, 8), window=(1, 2))
    about = "A window of 0 before is a limit too: each query sees its own key and the next."
    yield attention("window-ahead", about, (1, 3, 3, 8), heads=1, window=(0, 1))
    about = "The causal mask and the lengths cut into the window. Two queries see no key."
    more = {"window": (1, 1), "causal": True}
    yield attention("window-lengths", about, (2, 5, 5, 8), {"lengths": [5, 2]}, **more)
    about = "The window alone is aligned at the end, and its far side hides the later keys."
    more = {"window": (2, 0), "alignment": "bottom_right"}
    yield attention("window-bottom-right", about, (1, 4, 7, 8), **more)
    about = "A window of 34 in 67 keys starts inside a tile, and leaves whole tiles unseen."
    yield attention("window-tiles", about, (1, 67, 67, 8), heads=1, causal=True, window=(33, 0))
    about = "Each sample packs other sequences, one of a single token and one of none."
    packed = {"boundaries": [[0, 3, 4], [2, 2, 7]]}
    yield attention("packed-causal", about, (2, 7, 7, 8), packed, kv_heads=1, causal=True)
    about = "Three sequences in one row, each seen in both directions."
    yield attention("packed", about, (1, 9, 9, 8), {"boundaries": [[2, 6]]})
    about = "A query's sequence is that of its aligned position, not of its row."
    packed = {"boundaries": [[2]]}
    yield attention("packed-bottom-right", about, (1, 3, 4, 8), packed, heads=1, **BOTTOM)


def _masks() -> Iterator[Case]:
    about = "A mask for each sample and head."
    yield attention("mask", about, (2, 3, 5, 8), {"mask": _mask("mask", 2, 2, 3, 5)})
    about = "One mask serves all samples and heads, at inference too."
    shared = {"mask": _mask("shared", 1, 1, 3, 5)}
    yield attention("mask-shared-inference", about, (2, 3, 5, 8), shared, infer=True)
    about = "Padding on the left under the causal mask, so the first queries see no key."
    left = np.arange(5) >= np.reshape([2, 0], (2, 1, 1, 1))
    yield attention("mask-left-padding", about, (2, 5, 5, 8), {"mask": left * 1}, causal=True)
    about = "One query, one head and one key are masked whole."
    mask = _mask("rows", 2, 2, 3, 5)
    mask[0, :, 1] = mask[1, 0] = mask[1, ..., 3] = 0
    yield attention("mask-whole-rows", about, (2, 3, 5, 8), {"mask": mask})
    about = "An additive term for each score, which is not scaled and gets a gradient."
    yield attention("bias", about, (2, 3, 5, 8), {"bias": terms(2, 2, 3, 5)})
    about = "T5's: no scaling, and one bias for all samples, whose gradient is their sum."
    given: dict[str, Data] = {
        "query": Draw((3, 4, 16), high=0.5, bits=8),
        "bias": terms(1, 2, 4, 4),
    }
    yield attention("bias-shared-by-samples", about, (3, 4, 4, 8), given, scale=1.0, causal=True)
    about = "One term for each key, whose gradient is summed over grouped heads and queries."
    yield attention("bias-per-key", about, (2, 3, 5, 8), {"bias": terms(2, 1, 1, 5)}, kv_heads=1)
    about = "A column-major bias for each of four grouped heads, beside a sliced mask."
    given = {"bias": terms(1, 4, 3, 5), "mask": _mask("views", 1, 4, 3, 5)}
    views: dict[str, Layout] = {"bias": "transposed", "mask": "offset"}
    yield attention("bias-mask-views", about, (1, 3, 5, 8), given, views=views, heads=4, kv_heads=2)
    about = "The bias hides a query's first 256 keys, another's last 256, and all but one key."
    hiding = {"bias": masked_logits()[None, None]}
    yield attention("bias-minus-infinity", about, (1, 3, WIDTH, 4), hiding, heads=1)


def _scores() -> Iterator[Case]:
    about = "The given scale replaces that of the width, in both passes."
    yield attention("scale", about, (1, 3, 5, 16), scale=0.5)
    about = "A cap of 2 on scores as large as 5, so that its slope varies."
    wide: dict[str, Data] = {"query": Draw((2, 5, 16), high=2 * UNIT, bits=8)}
    yield attention("softcap", about, (2, 5, 5, 8), wide, softcap=2.0)
    about = "The scale comes before the cap, and the bias and the causal mask after it."
    given = wide | {"bias": terms(1, 2, 5, 5)}
    more: dict[str, Any] = {"softcap": 1.5, "scale": 0.25, "causal": True}
    yield attention("softcap-bias-causal", about, (2, 5, 5, 8), given, **more)
    about = "Gemma 2's cap of 50 with grouped heads and a window, on scores as large as 25."
    given = {"query": Draw((1, 6, 32), high=8 * UNIT, bits=8)}
    more = {"softcap": 50.0, "kv_heads": 1, "window": (3, 0), "causal": True}
    yield attention("softcap-50", about, (1, 6, 6, 16), given, **more)
    about = "Each head's sink takes a share of the weight, and gets a gradient."
    yield attention("sinks", about, (2, 3, 4, 8), {"sinks": [1.5, -0.5]})
    about = "A sink for each of four grouped heads, with a window, as in gpt-oss."
    more = {"heads": 4, "kv_heads": 2, "window": (2, 0), "causal": True}
    yield attention("sinks-window", about, (1, 5, 5, 8), {"sinks": [2, -1, 0.5, 1]}, **more)
    about = "The first queries see only the sink, which is neither capped nor given the bias."
    given = {"sinks": [2.5, 1], "bias": terms(1, 1, 5, 3)}
    yield attention("sinks-softcap-no-key", about, (2, 5, 3, 8), given, softcap=1.5, **BOTTOM)
