"""Pooling: the windows of real networks, each convention at the edges, and ties."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import Draw, draw, seed_of, uniform
from backproof.tensors.arrays import Array, Shape
from backproof_gen.cases.passes import passes
from backproof_gen.cases.single import single
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

PAD_1 = ((1, 1), (1, 1))
FIRST: dict[str, Any] = {"channels_first": True}
RESNET = {"kernel_size": (3, 3), "strides": (2, 2), "padding": PAD_1}
SAME = {"kernel_size": (3, 4), "strides": (2, 3), "padding": "same"}
# On 6 rows ceil mode adds a window. On 5 columns that window would start in the padding.
CEIL = {"kernel_size": (3, 2), "strides": (2, 2), "padding": PAD_1, "ceil_mode": True}
COUNTED = {"count_include_pad": True}

MAXIMA: list[tuple[str, str, Shape, dict[str, Any]]] = [
    ("2x2", "The usual window. Odd sizes leave a rest.", (2, 5, 7, 3), {"kernel_size": (2, 2)}),
    ("resnet", "ResNet's overlapping windows.", (2, 3, 6, 5), RESNET | FIRST),
    ("resnet-channels-last", "ResNet's windows, with the channels last.", (2, 6, 5, 3), RESNET),
    ("same", "Uneven padding, which depends on the stride.", (2, 6, 5, 3), SAME),
    ("ceil", "Ceil mode adds a window on one axis only.", (2, 3, 6, 5), CEIL | FIRST),
    ("1d", "67 channels.", (1, 5, 67), {"kernel_size": (3,), "strides": (1,)}),
    ("3d", "A volume.", (1, 2, 3, 4, 4), {"kernel_size": (2, 3, 2), "strides": (1, 1, 2)} | FIRST),
    (
        "3d-ceil",
        "Ceil mode adds a window on each of three axes.",
        (1, 1, 3, 3, 3),
        {"kernel_size": (2, 2, 2), "ceil_mode": True} | FIRST,
    ),
    ("global", "One window over the whole image.", (2, 4, 5, 3), {}),
]
AVERAGES: list[tuple[str, str, Shape, dict[str, Any]]] = [
    ("2x2", "The usual window. Odd sizes leave a rest.", (2, 5, 7, 3), {"kernel_size": (2, 2)}),
    ("padding-counted", "PyTorch's default.", (2, 3, 6, 5), RESNET | FIRST | COUNTED),
    ("padding-not-counted", "Edges have a smaller divisor.", (2, 3, 6, 5), RESNET | FIRST),
    ("same", "Keras's uneven padding, which is not counted.", (2, 6, 5, 3), SAME),
    ("same-counted", "Flax's default.", (2, 6, 5, 3), SAME | COUNTED),
    ("ceil", "The padding counts, but not the overhang.", (2, 3, 6, 5), CEIL | FIRST | COUNTED),
    (
        "ceil-unpadded",
        "The last window is cut short, and one is longer than its axis.",
        (2, 6, 2, 3),
        {"kernel_size": (3, 3), "strides": (2, 2), "ceil_mode": True},
    ),
    (
        "causal",
        "Padding before only, on 67 positions.",
        (1, 2, 67),
        {"kernel_size": (3,), "strides": (1,), "padding": ((2, 0),)} | FIRST,
    ),
    (
        "gaps",
        "No window reads what lies between two of them.",
        (2, 10, 3),
        {"kernel_size": (2,), "strides": (3,)},
    ),
    (
        "same-gaps",
        "The windows end before the input does, and the padding is 0, not negative.",
        (1, 8, 2),
        {"kernel_size": (2,), "strides": (4,), "padding": "same"},
    ),
    ("3d", "A volume.", (2, 3, 4, 5, 2), {"kernel_size": (2, 3, 2), "strides": (1, 1, 2)}),
    ("global", "A classifier's head.", (2, 5, 3, 4), FIRST),
    ("global-1d", "The mean of 67 time steps.", (2, 67, 3), {}),
]


def cases() -> Iterator[Case]:
    for name, about, shape, options in MAXIMA:
        first, second = (distinct(shape, options, name, step) for step in range(2))
        # All of the second batch is negative, so a zero in the padding or as a start would win.
        yield single(f"pool/max-{name}", about, {"x": first}, then={"x": second - 2}, **options)
    for name, about, shape, options in AVERAGES:
        yield single(f"pool/average-{name}", about, {"x": shape}, mode="average", **options)
    yield from _ties()
    low = np.where(np.arange(259) == 257, -32_768.0, -49_152.0).reshape(1, 1, -1)
    about = "A maximum below -10,000, at a position that a byte does not hold."
    yield passes("pool/max-far", about, "pool", [{"x": low}], kernel_size=(259,), **FIRST)

    sizes = {"batch": (2,), "...": (4, 5), "channels": (3,)}
    window = {"kernel_size": (2, 3), "strides": (1, 2)}
    yield from trials(Specimen("pool", sizes, window, "pool"))
    shapes = [(1, 3, 2, 2), (2, 1, 3, 2), (2, 3, 1, 2), (2, 3, 2, 1)]
    average = Specimen("pool", sizes, RESNET | {"mode": "average"}, "pool")
    steps = [average.but({"batch": s[:1], "...": s[1:3], "channels": s[3:]}) for s in shapes]
    about = "Each axis has the size 1 in turn."
    yield average.case("size-1-inputs", about, [one.tensors() for one in steps])


def distinct(shape: Shape, options: dict[str, Any], *seed: object) -> Array:
    """Within one sample's channel, the values are 1/16 apart or more, and exact in 16 bits."""
    first = options.get("channels_first", False)
    outer, sizes = (shape[:2], shape[2:]) if first else ((shape[0], shape[-1]), shape[1:-1])
    ranks = uniform(seed_of("pool", *seed), (*outer, math.prod(sizes))).argsort(-1)
    x = (ranks.reshape(*outer, *sizes) - math.prod(sizes) // 2) / 16
    return np.asarray(x if first else np.moveaxis(x, 1, -1))


def _ties() -> Iterator[Case]:
    about = "Inputs take three values, so most windows tie. The second batch is constant."
    rows: list[tuple[str, Shape, dict[str, Any]]] = [
        ("ties", (2, 3, 6, 5), RESNET | FIRST),
        ("ties-channels-last", (2, 4, 6, 3), {"kernel_size": (2, 2)}),
        ("ties-shared", (2, 3, 6, 5), CEIL | FIRST | {"ties": "shared"}),
        ("global-ties", (2, 3, 2, 3), FIRST),
        ("global-ties-shared", (2, 6, 3), {"ties": "shared"}),
    ]
    for name, shape, options in rows:
        x = draw(Draw(kind="integer", low=-1, high=2), shape, seed_of("pool", name)) / 2
        yield single(f"pool/max-{name}", about, {"x": x}, then={"x": np.zeros(shape)}, **options)
