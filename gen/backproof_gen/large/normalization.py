"""Normalisation with long rows, and with long sums into its statistics and weights."""

from collections.abc import Iterator

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.authoring import edges, layer, positive

# The mean of a signed gradient is lost in a long row's rounding, and with it one term of dx.
ROWS = {
    "input/x": edges(-1),
    "scale": positive(),
    "upstream/y": Pattern(kind="positive", edges=(0,)),
}
SUMS = {"input/x": positive(), "upstream/y": positive(1 / 16)}
STALLS = "which a 16-bit sum stops following"


def recipes() -> Iterator[Recipe]:
    for op in ("layer_norm", "rms_norm"):
        about = "4,163 features fill no whole number of tiles."
        yield layer(f"{op}/big-4163", about, {"x": (131, 4163)}, ROWS)
    yield layer(
        "layer_norm/big-mean-771",
        "131 rows of 771 features, most of them between 3 and 5.",
        {"x": (131, 771)},
        ROWS | {"input/x": Pattern(kind="positive", low=3, high=5, edges=(-1,))},
    )
    about = f"Positive terms over 32,771 rows, {STALLS}."
    yield layer("rms_norm/big-sum-rows", about, {"x": (32771, 32)}, SUMS)
    yield layer(
        "group_norm/big-channels-last",
        "16 groups, and over 2^15 positions in the batch.",
        {"x": (9, 63, 65, 32)},
        {"upstream/y": edges(0)},
        groups=16,
    )
    yield layer(
        "group_norm/big-diffusion",
        "Stable Diffusion's 320 channels in 32 groups.",
        {"x": (2, 320, 33, 33)},
        {"input/x": edges(-1), "upstream/y": edges(-1)},
        groups=32,
        channels_first=True,
    )
    for name, about, x, patterns in (
        ("resnet", "A layer of ResNet.", (5, 64, 56, 56), {"input/x": edges(-1)}),
        ("sum-rows", f"Positive terms over 65,539 samples, {STALLS}.", (65539, 16), SUMS),
    ):
        yield layer(
            f"batch_norm/big-{name}",
            about,
            {"x": x, "running_mean": x[1:2], "running_variance": x[1:2]},
            patterns | {"running_variance": positive()},
            momentum=0.375,
            momentum_of="batch",
            unbiased=True,
            channels_first=True,
        )
