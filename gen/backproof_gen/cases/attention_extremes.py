"""Attention on data that a Gaussian draw never gives, as trained models do."""

from collections.abc import Iterator

import numpy as np

from backproof import Case
from backproof.generate.filling import Data
from backproof_gen import Draw
from backproof_gen.cases.attention_variants import BOTTOM, TOP, UNIT, attention, drawn


def cases() -> Iterator[Case]:
    about = "Scores near 100 in one sample and -100 in the other, where a naive exp fails."
    given = _shifted("both", 2, 5, 3, [100, -100])
    yield attention("grouped-extreme-scores", about, (2, 5, 3, 8), given, kv_heads=1, **BOTTOM)
    about = "Scores near -14. A key of zeros past the end would get a weight above 65,504."
    given = _shifted("low", 1, 7, 5, [-14])
    yield attention("top-left-low-scores", about, (1, 7, 5, 8), given, kv_heads=1, **TOP)
    yield _one_low_row()
    about = "A sink of 100 takes all the weight, and one of -100 none."
    yield attention("sinks-extreme", about, (1, 3, 4, 8), {"sinks": [100, -100, 1]}, heads=3)
    about = "Scores in the thousands, where a tanh made of exponentials overflows."
    given = {"query": drawn("saturated", (1, 4, 16), high=UNIT) * [[[1], [2048], [1], [1]]]}
    yield attention("softcap-saturated", about, (1, 4, 5, 8), given, infer=True, softcap=2.0)
    about = "A bias of -30,000 hides keys, and those that `mask` hides have one of 30,000."
    kind = np.arange(15).reshape(1, 1, 3, 5) % 4
    given = {"bias": np.choose(kind, [0.5, -30000, 0, 30000]), "mask": (kind != 3) * 1}
    yield attention("bias-extreme", about, (2, 3, 5, 8), given)
    yield _outliers()
    yield _cancelling_sink()


def _shifted(name: str, batch: int, queries: int, keys: int, by: list[int]) -> dict[str, Data]:
    """Two heads of 8 on one of keys, whose first features add a number to a sample's scores."""
    query = drawn(f"{name} query", (batch, queries, 16), high=UNIT)
    key = drawn(f"{name} key", (batch, keys, 8), high=UNIT)
    query[..., ::8], key[..., 0] = np.reshape(by, (-1, 1, 1)), 2.75
    return {"query": query, "key": key}


def _one_low_row() -> Case:
    """That query has one clear best key and a small gradient, so bfloat16 can hold the case."""
    query, key = drawn("row query", (1, 6, 8), high=UNIT), drawn("row key", (1, 4, 8), high=UNIT)
    upstream = drawn("row upstream", (1, 6, 8))
    query[0, -1, 0], key[0, :, 0] = -2048, [1.5, 1.125, 1.75, 2]
    upstream[0, -1] /= 2048
    return attention(
        "top-left-one-low-row",
        "The last query lies past the last key, and all its scores are below -800.",
        (1, 6, 4, 8),
        {"query": query, "key": key},
        upstream=upstream,
        heads=1,
        **TOP,
    )


def _outliers() -> Case:
    query, key, value = (
        drawn(f"outliers {name}", (2, 4, 32 * heads), high=2) ** 3 / 4
        for name, heads in (("query", 2), ("key", 1), ("value", 1))
    )
    query[..., 5::32], key[:, 0, 5], value[:, 0] = 4, 4, value[:, 0] / 16
    value[..., 7] += 2
    return attention(
        "grouped-outliers",
        "Heavy tails, features with a large mean, and a first key that takes most of the weight.",
        (2, 4, 4, 32),
        {"query": query, "key": key, "value": value},
        upstream=Draw(kind="positive", bits=8),
        kv_heads=1,
        causal=True,
    )


def _cancelling_sink() -> Case:
    """The one key and the sink each have the weight 1/2, so `y = 17/32` exactly.

    In bfloat16, `17/32 * 137/128` and `17/32 * -135/128` both round up by 7/16 ulp. A row's sum of
    them is exact, so only a kernel that rounds the single terms errs, and always upwards.
    """
    queries, width = 128, 8
    positive = (np.arange(queries)[:, None] + np.arange(width)) % 2 == 0
    return attention(
        "sinks-cancelling",
        "The sink's gradient is a sum of 1,024 terms that nearly cancel.",
        (1, queries, 1, width),
        {
            "query": np.zeros((1, queries, width)),
            "value": np.full((1, 1, width), 17 / 16),
            "sinks": [0],
        },
        upstream=np.where(positive, 137, -135)[None] / 128,
        heads=1,
    )
