"""Mixtures of many tokens. Their experts are given, since some token's top-k would nearly tie."""

from collections.abc import Iterator

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.authoring import edges, layer


def recipes() -> Iterator[Recipe]:
    yield layer(
        "moe/big-8-experts",
        "Two of eight experts, as in Mixtral. Each gets either side of 256 tokens.",
        {"x": (1027, 128), "choices": (1027, 2)},
        {"choices": Pattern(kind="choices"), "_kernel": Pattern(high=3 / 16)},
        experts=8,
        units=192,
    )
    yield layer(
        "moe/big-264-experts",
        "Eight of more experts than 8 bits count. The first five get no token.",
        {"x": (67, 32), "choices": (67, 8)},
        {"choices": Pattern(kind="choices", distinct=259), "_kernel": Pattern(high=3 / 8)},
        experts=264,
        units=16,
        top_k=8,
        renormalize=False,
    )
    yield layer(
        "moe/big-tokens-32771",
        "More than 65,536 assignments, all to the last three of four experts.",
        {"x": (32771, 8), "choices": (32771, 2)},
        {
            "choices": Pattern(kind="choices", distinct=3),
            "_kernel": Pattern(high=1 / 2),
            "upstream/y": edges(0, high=1 / 4),
        },
        experts=4,
        units=8,
    )
