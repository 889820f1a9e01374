"""Layer, RMS and group normalisation, in which each sample has its own statistics."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Array, Shape
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.passes import passes
from backproof_gen.cases.single import single
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

SCALE = Draw(low=0.5, high=1.5)
LARGE_MEAN = "The mean is 1,700 deviations from zero, where `E[x^2] - E[x]^2` cancels."
OUTLIERS = "Values of 300, whose squares overflow float16, among values below 40."
EPSILON = "An epsilon as large as the variance"
ZERO_CENTERED: dict[str, Any] = {"zero_centered_scale": True, "epsilon": 0.25}
PLAIN: dict[str, Any] = {"scale": False, "bias": False}


def around(mean: float, shape: Shape) -> Draw:
    return Draw(shape, low=mean - 1, high=mean + 1, kind="positive")


def having(shape: Shape, *parts: tuple[Any, float], high: float = 1.0) -> Array:
    """Drawn values, in which each of these parts is one number."""
    x = draw(Draw(high=high, bits=8), shape, seed_of("norm", shape))
    for part, value in parts:
        x[part] = value
    return x


def cases() -> Iterator[Case]:
    rows = {"...": (2, 3), "features": (5,)}
    image = {"batch": (2,), "...": (3, 2), "channels": (4,)}
    yield from trials(Specimen("layer_norm", rows))
    yield from trials(Specimen("rms_norm", rows))
    yield from trials(Specimen("group_norm", image, {"groups": 2, "channels_first": True}))
    yield from _over_axes()
    yield from _over_groups()


def _row(id: str, about: str, x: Data, then: Data | None = None, **options: Any) -> Case:
    usual = options.get("scale", True) and not options.get("zero_centered_scale")
    second = None if then is None else {"x": then}
    return single(
        id, about, {"x": x}, then=second, weights={"scale": SCALE} if usual else {}, **options
    )


def _over_axes() -> Iterator[Case]:
    outliers = having((3, 67), ((0, 5), 300), ((1, 66), -300), high=40)
    for op in ("layer_norm", "rms_norm"):
        yield _row(f"{op}/basic", "Sequences, and then a single vector.", (2, 3, 8), (8,))
        yield _row(f"{op}/tail-67", f"67 features. {OUTLIERS}", outliers, (1, 67))
        about = "Two axes, and then the same two behind more of size 1."
        yield _row(f"{op}/two-axes", about, (2, 3, 4), (1, 1, 3, 4), axis=(-2, -1))
        about = "The channels of an image, which is as wide as it has channels."
        other: dict[str, Any] = {"bias": op == "rms_norm"}
        yield _row(f"{op}/channels-first", about, (2, 4, 3, 4), axis=(1,), **other)
        about = f"{EPSILON}, and a scale of `1 + w`."
        yield _row(f"{op}/zero-centered", about, (4, 6), **ZERO_CENTERED)
        yield _row(f"{op}/no-weights", "Neither scale nor bias.", (4, 6), (3, 9), **PLAIN)
        about = "A row of one value and a row of zeros. Then a variance near the usual epsilon."
        constant = having((4, 8), (1, 0.75), (2, 0))
        yield _row(f"{op}/constant-rows", about, constant, Draw((4, 8), high=2**-8))
    about = "Two axes with another between them, named out of order. A bias without a scale."
    yield _row("layer_norm/axes-apart", about, (2, 3, 2, 4), axis=(3, 1), scale=False)
    yield _row("layer_norm/large-mean", LARGE_MEAN, around(1000, (3, 16)))
    about = "One feature, of which epsilon leaves a gradient."
    yield _row("rms_norm/size-1-features", about, (5, 1), epsilon=0.5)
    yield case(
        "layer_norm/size-1-features",
        "One feature gives the bias. Forward only: the gradient would be only rounding.",
        nodes=[node("layer_norm", epsilon=0.25)],
        steps=[step({"layer_norm/input/x": (5, 1)}, mode="infer")],
    )


def _over_groups() -> Iterator[Case]:
    first: dict[str, Any] = {"channels_first": True}
    about = "Channels last, on two spatial axes and then on none."
    yield _row("group_norm/basic", about, (2, 3, 2, 6), (3, 6), groups=2)
    about = "As many positions as channels, and then 67."
    yield _row("group_norm/channels-first", about, (2, 6, 6), (1, 6, 67), groups=3, **first)
    about = "One channel in each group, on three spatial axes, without weights."
    yield _row("group_norm/instance", about, (2, 3, 2, 1, 4), groups=3, **first, **PLAIN)
    about = f"One group. {EPSILON}, and a scale of `1 + w`."
    yield _row("group_norm/zero-centered", about, (3, 4, 3), bias=False, **ZERO_CENTERED)
    once = [{"x": (2, 4, 2)}]
    about = "A bias without a scale."
    yield passes("group_norm/bias-only", about, "group_norm", once, scale=False)
    about = "Channels first, with a scale of `1 + w` and a bias."
    options = {"groups": 2, **first, **ZERO_CENTERED}
    yield passes("group_norm/zero-centered-groups", about, "group_norm", once, **options)
    about = "A group of one value and a group of zeros, with an epsilon that suits 16 bits."
    constant = having((2, 4, 4), (np.s_[0, :2], 0.75), (np.s_[1, 2:], 0))
    yield _row("group_norm/constant-groups", about, constant, groups=2, epsilon=0.125, **first)
    yield _row("group_norm/large-mean", LARGE_MEAN, around(1000, (2, 4, 8)), groups=2, **first)
    about = "One sample at one position, and then several samples at one."
    yield _row("group_norm/size-1-inputs", about, (1, 1, 6), (3, 1, 6), groups=2, epsilon=0.125)
    about = f"Channels last. {LARGE_MEAN}"
    yield _row("group_norm/large-mean-channels-last", about, around(1000, (2, 8, 4)), groups=2)
