"""Resizing: each mode in each coordinate system, up and down, and inside a network.

No nearest position lies halfway between two inputs, unless float32 holds the ratio exactly.
Right kernels would round it to either side.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.tensors.arrays import Shape
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.pool import FIRST
from backproof_gen.cases.single import single
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

LINEAR = {"mode": "linear"}
ALIGNED = LINEAR | {"coordinates": "align_corners"}
FLOORED: dict[str, Any] = {"coordinates": "asymmetric"}

ROWS: list[tuple[str, str, Shape, Shape, dict[str, Any]]] = [
    ("nearest-2x", "A U-Net's upsampling in PyTorch.", (2, 3, 2, 4), (4, 8), FLOORED | FIRST),
    ("nearest-1d", "67 channels, and a whole factor.", (1, 2, 67), (8,), {}),
    ("nearest-3d", "Each axis has its own ratio.", (1, 2, 3, 5, 2), (4, 4, 3), {}),
    ("nearest-halfway", "Each output lies halfway between two inputs.", (2, 4, 6, 3), (2, 3), {}),
    ("linear-2x", "Bilinear doubling, which reads past each edge.", (2, 3, 4, 2), (6, 8), LINEAR),
    ("linear-1d", "67 outputs.", (1, 2, 4), (67,), LINEAR | FIRST),
    ("linear-3d", "Trilinear.", (1, 2, 2, 3, 4), (4, 4, 3), ALIGNED | FIRST),
    ("linear-down", "A quarter, without antialiasing.", (2, 8, 3, 2), (2, 3), LINEAR),
    (
        "linear-equal-area",
        "The sides change places, so it is no copy.",
        (1, 2, 4, 2),
        (4, 2),
        LINEAR,
    ),
    ("size-1-half-pixel", "From one position, and to one.", (2, 1, 4, 3), (3, 1), LINEAR),
    ("size-1-align-corners", "From one position, and to one.", (2, 1, 4, 1), (3, 1), ALIGNED),
]


def cases() -> Iterator[Case]:
    systems = ("half_pixel", "align_corners", "asymmetric")
    for mode, coordinates in product(("nearest", "linear"), systems):
        yield single(
            f"resize/{mode}-{coordinates.replace('_', '-')}",
            "One axis grows and the other shrinks, by ratios that are not whole.",
            {"x": (2, 2, 3, 7)},
            size=(8, 4),
            mode=mode,
            coordinates=coordinates,
            channels_first=True,
        )
    for name, about, shape, size, options in ROWS:
        yield single(f"resize/{name}", about, {"x": shape}, size=size, **options)
    sizes = {"batch": (2,), "...": (2, 3), "channels": (3,)}
    yield from trials(Specimen("resize", sizes, LINEAR | {"size": (4, 6)}, "resize"))
    yield from _networks()


def _networks() -> Iterator[Case]:
    x = {"x": "stem/output/y"}
    yield case(
        "resize/second-reader",
        "The input is also read before and after the upsampling, as in a feature pyramid. "
        "In whichever order the three gradients come, they must be added.",
        nodes=[
            node("reshape", "stem", shape=(2, 3, 2, 4)),
            node("pool", "before", sources=x, mode="average", **FIRST),
            node("resize", sources=x, size=(4, 8), **FLOORED, **FIRST),
            node("pool", "after", sources=x, mode="average", kernel_size=(2, 2), **FIRST),
        ],
        steps=[
            step(
                {
                    "stem/input/x": (2, 24),
                    "before/upstream/y": Draw(high=8),
                    "resize/upstream/y": Draw(),
                    "after/upstream/y": Draw(high=4),
                }
            )
        ],
    )
    shape, pads = (2, 3, 6, 5), ((1, 1), (1, 1))
    mask = draw(Draw(kind="mask"), shape, seed_of("resize", "select"))
    yield case(
        "resize/then-conv-and-max-pool",
        "A chain that a compiler may fuse. Two masks select from the convolution or its maxima.",
        nodes=[
            node("resize", size=shape[2:], mode="linear", **FIRST),
            node("conv", filters=3, kernel_size=(3, 3), padding=pads, **FIRST),
            node("pool", kernel_size=(3, 3), strides=(1, 1), padding=pads, **FIRST),
            node("dropout", "pooled", rate=0.0),
            node("dropout", "plain", sources={"x": "conv/output/y"}, rate=0.0),
            node("add", sources={"x": "plain/output/y", "other": "pooled/output/y"}),
        ],
        shared=True,
        steps=[
            step(
                {
                    "resize/input/x": (2, 2, 4, 4),
                    "add/upstream/y": Draw(),
                    "plain/input/mask": mask,
                    "pooled/input/mask": 1 - mask,
                }
            )
        ],
    )
