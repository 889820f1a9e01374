"""Cross-entropy on integer targets, alone and fused with a dense layer."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Shape
from backproof_gen import Draw, case, node, step
from backproof_gen.cases import broadcast
from backproof_gen.cases.masked_logits import KEPT, masked_logits
from backproof_gen.cases.passes import passes
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials
from backproof_gen.cases.views import LAYOUTS, handed_over

PLAIN, FUSED = "cross_entropy", "linear_cross_entropy"
UPSTREAM = Draw(low=1.5, high=3)
"""Far from 1, which many kernels take for granted."""
WEIGHTS = [0.25, 3, 0, 1.5, 0.5]
PADDED: dict[str, Data] = {
    "x": Draw((2, 4, 5), high=3),
    "target": [[4, 0, -100, -100], [1, -100, 3, 1]],
}
WEIGHTED: dict[str, Data] = PADDED | {
    "target": [[4, 0, -100, 2], [0, -100, 3, 1]],
    "class_weights": WEIGHTS,
}
NOTHING: dict[str, Data] = {"target": np.full((2, 4), -100)}
IGNORE: dict[str, Any] = {"ignore_index": -100}


def cases() -> Iterator[Case]:
    yield from _plain()
    yield from _fused()
    rows = Specimen(PLAIN, {"...": (4, 2), "classes": (8,)}, {"reduction": "none"}, "loss")
    yield from trials(rows)
    options = {"classes": 5, "bias": True, "reduction": "sum"}
    fused = Specimen(FUSED, {"...": (2, 3), "features": (4,)}, options, "loss")
    yield from trials(fused)
    terms = fused.but(reduction="none")
    yield from (handed_over(terms, name, "per-token-") for name in LAYOUTS)
    yield broadcast.broadcast_upstream(terms, "per-token-broadcast", broadcast.ABOUT)


def loss(
    op: str,
    name: str,
    about: str,
    first: Mapping[str, Data],
    *later: Mapping[str, Data],
    **options: Any,
) -> Case:
    """Two steps on new data, or one more for each of `later`, which replace some inputs."""
    inputs = [first, *({**first, **changes} for changes in later)] if later else [first, first]
    return passes(_id(op, name), about, op, inputs, upstream=UPSTREAM, **options)


def once(op: str, name: str, about: str, inputs: Mapping[str, Data], **options: Any) -> Case:
    return passes(_id(op, name), about, op, [inputs], upstream=UPSTREAM, **options)


def _id(op: str, name: str) -> str:
    return f"loss/{op.removesuffix('_loss').replace('_', '-')}-{name}"


def _batch(rows: Shape, classes: int, features: int | None = None) -> dict[str, Data]:
    targets = Draw(rows, high=classes, kind="integer")
    return {"x": Draw((*rows, features or classes), high=3), "target": targets}


def _plain() -> Iterator[Case]:
    yield loss(PLAIN, "basic", "The mean over a batch.", _batch((6,), 5))
    about = "67 classes, with the first and the last as targets, and then 67 rows."
    ends: dict[str, Data] = {"x": Draw((3, 67), high=3), "target": [66, 0, 64]}
    yield loss(PLAIN, "tails", about, ends, _batch((67,), 3), reduction="sum")
    about = "One row, one position, and one class, whose loss is 0."
    sizes = (_batch((1,), 5), _batch((3, 1), 2), _batch((2,), 1))
    yield loss(PLAIN, "size-1-inputs", about, *sizes, reduction="none")
    yield loss(
        PLAIN, "ignored", "The mean is over the targets that are not -100.", PADDED, **IGNORE
    )
    yield loss(
        PLAIN,
        "ignored-class",
        "The ignored index is the class 0, which still takes part in the softmax of other rows.",
        PADDED | {"target": [[4, 2, 0, 0], [0, 1, 3, 0]]},
        ignore_index=0,
        reduction="none",
    )
    about = "After a usual batch, one whose targets are all ignored."
    yield loss(PLAIN, "all-ignored-sum", about, PADDED, NOTHING, reduction="sum", **IGNORE)
    yield loss(PLAIN, "all-ignored-mean", about, PADDED, NOTHING, weighting="samples", **IGNORE)
    about = "Smoothing reaches every class, the target too, but no ignored row."
    yield loss(PLAIN, "smoothed", about, PADDED, label_smoothing=0.3, **IGNORE)
    about = "The mean divides by the sum of the targets' weights, one of which is 0."
    yield loss(PLAIN, "weighted", about, WEIGHTED, **IGNORE)
    about = "The targets' weights add up to less than 1, and still divide the sum."
    faint: dict[str, Data] = WEIGHTED | {"class_weights": [w / 32 for w in WEIGHTS]}
    yield once(PLAIN, "small-weights", about, faint, **IGNORE)
    smoothed = IGNORE | {"label_smoothing": 0.4}
    about = "Each class's share of the smoothing has that class's weight."
    yield loss(PLAIN, "weighted-smoothed", about, WEIGHTED, **smoothed)
    about = "A row has its target's weight, and the mean divides by the number of targets."
    light: dict[str, Data] = WEIGHTED | {"class_weights": [w / 2 for w in WEIGHTS]}
    yield loss(PLAIN, "weighted-samples", about, light, weighting="samples", **smoothed)

    near = draw(Draw(high=2), (4, 5), seed_of("shifted logits"))
    yield loss(
        PLAIN,
        "shifted",
        "Whole rows lie where exp overflows or underflows, and no one maximum suits them all.",
        {"x": near + np.array([[120], [-120], [0], [800]]), "target": [1, 4, 0, 2]},
        {"x": near - 800},
        reduction="none",
    )
    yield loss(
        PLAIN,
        "saturated",
        "One class takes all the probability, rightly and wrongly. Some rows have ties.",
        {"x": [[0, -120, -96], [-104, 0, -24], [0, 0, 0], [-32, 0, 0]], "target": [1, 1, 2, 0]},
        {"target": [0, 2, 0, 1]},
        reduction="none",
    )
    about = "Masked logits: a row's first 256, another's last 256, and all but one of a third's."
    yield once(PLAIN, "minus-infinity", about, {"x": masked_logits(), "target": KEPT})
    yield passes(
        _id(PLAIN, "loss-scale"),
        "Each row counts 1/16,384, as in a large batch. Float16 needs the upstream loss scale.",
        PLAIN,
        [{"x": Draw((4, 8), high=3), "target": [3, 0, 7, 4], "class_weights": [2.0**-14] * 8}],
        upstream=Draw(low=2**14, high=2**15),
        reduction="sum",
    )
    for name, shared in (("shared-after-tanh", True), ("after-tanh", False)):
        given = {
            "dense/input/x": Draw((2, 3, 4), high=2),
            f"{PLAIN}/input/target": Draw((2, 3), high=5, kind="integer"),
            f"{PLAIN}/upstream/y": UPSTREAM,
        }
        yield case(
            f"loss/cross-entropy-{name}",
            "The logits are an output that the backward pass of tanh reads, as under a soft cap.",
            nodes=[node("dense", units=5, activation="tanh"), node(PLAIN)],
            steps=[step(given)],
            shared=shared,
        )


def _fused() -> Iterator[Case]:
    padded: dict[str, Data] = PADDED | {"x": Draw((2, 4, 6), high=2)}
    weighted: dict[str, Data] = WEIGHTED | {"x": padded["x"]}
    head: dict[str, Any] = {"classes": 5, **IGNORE}
    about = "A language model's head: no bias, and a mean over the targets that are not ignored."
    yield loss(FUSED, "basic", about, padded, **head)
    about = "67 rows, whose chunks have unequal numbers of targets, and 67 classes."
    ragged = np.where((np.arange(67) < 24) | (np.arange(67) == 66), np.arange(67), -100)
    tails = _batch((67,), 67, 3) | {"target": ragged}
    yield loss(FUSED, "tails", about, tails, classes=67, bias=True, **IGNORE)
    about = "Each row has its own upstream gradient, which is unknown in the forward pass."
    yield loss(FUSED, "per-token", about, padded, reduction="none", bias=True, **head)
    about = "The ignored index is the class 0, as where that is the padding token."
    zeros: dict[str, Data] = {"x": Draw((4, 3), high=2), "target": [2, 0, 1, 0]}
    yield once(FUSED, "ignored-class", about, zeros, classes=3, ignore_index=0)
    about = "Class weights, and then a batch whose targets are all ignored."
    yield loss(FUSED, "weighted", about, weighted, NOTHING, reduction="sum", **head)
    about = "Smoothing, with a weight for each class."
    yield loss(FUSED, "smoothed", about, weighted, label_smoothing=0.4, **head)
    about = "A row has its target's weight, and the mean divides by the number of targets."
    light: dict[str, Data] = weighted | {"class_weights": [w / 2 for w in WEIGHTS]}
    yield loss(FUSED, "weighted-samples", about, light, weighting="samples", **head)
    about = "One feature, in one row and then in several."
    yield loss(FUSED, "size-1-inputs", about, _batch((1,), 3, 1), _batch((4, 1), 3, 1), classes=3)
