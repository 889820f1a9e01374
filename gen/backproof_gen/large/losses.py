"""Losses over real vocabularies, and over more rows than a tile or a 16-bit sum holds."""

from collections.abc import Iterator, Mapping
from typing import Any

from backproof.model.recipe import Pattern, Recipe
from backproof.tensors.arrays import Shape
from backproof_gen.large.authoring import edges, layer, positive

# The logits at the edges reach 14, so that in some rows each of them holds most of the probability.
# Past that, a float32 sum that adds one term at a time would lose all the small ones.
EDGES = {"input/x": edges(-1, high=7 / 32)}
# Far from 1. It is large, as a loss scale is, so that a mean's gradients suit float16.
SCALED = {"upstream/y": Pattern(low=16, high=32)}
# The first classes are the most common, so that many targets are the ignored 0.
ZIPF = {"target": Pattern(kind="zipf")}


def recipes() -> Iterator[Recipe]:
    def rows(
        name: str, about: str, x: Shape, patterns: Mapping[str, Pattern], **more: Any
    ) -> Recipe:
        op = "linear_cross_entropy" if "classes" in more else "cross_entropy"
        id = f"loss/big-{op.replace('_', '-')}-{name}"
        return layer(id, about, {"x": x, "target": x[:-1]}, {**SCALED, **patterns}, op=op, **more)

    about = "A term for each token, over a vocabulary that fills no whole block."
    yield rows("32003", about, (35, 32003), EDGES, reduction="none")
    about = "Smoothing gives each of 32,003 classes a share of the target."
    yield rows("smoothed-32003", about, (35, 32003), EDGES, label_smoothing=0.1, reduction="sum")
    about = "Qwen's vocabulary, which takes several blocks for a row."
    yield rows("151936", about, (7, 151936), {"input/x": Pattern(high=8)})
    about = "A mean over one row more than 15 bits count, of which many are ignored."
    yield rows(
        "rows-32769", about, (32769, 11), ZIPF | {"input/x": Pattern(high=3)}, ignore_index=0
    )
    about = "GPT-2's vocabulary, behind 64 features."
    yield rows("50257", about, (35, 64), {"kernel": edges(-1, high=1 / 64)}, classes=50257)
    about = "4,099 rows in several chunks, which have unequal numbers of ignored targets."
    patterns = ZIPF | {"input/x": Pattern(kind="positive")}
    yield rows("rows-4099", about, (4099, 32), patterns, classes=259, bias=True, ignore_index=0)

    shapes = dict.fromkeys(("x", "target"), (4099, 67))
    about = "A mean of 274,633 positive terms."
    scaled = {"upstream/y": Pattern(low=512, high=1024), "input/x": Pattern(high=3)}
    binary = scaled | {"target": Pattern(kind="mask")}
    yield layer("loss/big-binary-cross-entropy", about, shapes, binary, op="binary_cross_entropy")
    yield layer(
        "loss/big-regression-huber", about, shapes, scaled, op="regression_loss", function="huber"
    )
    logs = {"input/x": Pattern(kind="positive", low=-8, high=-5), "target": positive(1 / 64)}
    about = "274,633 positive terms, summed and divided by the rows."
    yield layer("loss/big-kl-divergence", about, shapes, scaled | logs, op="kl_divergence")
