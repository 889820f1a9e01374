"""Binary cross-entropy, the Kullback-Leibler divergence, and the losses of regression."""

from collections.abc import Iterator

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Array, Shape
from backproof_gen import Draw
from backproof_gen.cases.cross_entropy import loss, once
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

BINARY, KL, REGRESSION = "binary_cross_entropy", "kl_divergence", "regression_loss"


def cases() -> Iterator[Case]:
    yield from _binary()
    yield from _divergences()
    yield from _regression()
    terms = {"reduction": "none"}
    yield from trials(Specimen(BINARY, {"...": (2, 3), "labels": (4,)}, terms, "loss"))
    for op in (KL, REGRESSION):
        yield from trials(Specimen(op, {"...": (2, 3, 4)}, terms, "loss"))
    shapes = ((1, 4), (3, 1), (1,))
    pairs = [{"x": Draw(s, high=3), "target": Draw(s, low=0.125, kind="positive")} for s in shapes]
    for op in (BINARY, KL, REGRESSION):
        yield loss(op, "size-1-inputs", "Each axis has the size 1 in turn.", *pairs)


def _binary() -> Iterator[Case]:
    def batch(*shape: int) -> dict[str, Data]:
        return {"x": Draw(shape, high=3), "target": Draw(shape, kind="mask")}

    about = "Targets of 0 and 1: several labels, one label for 67 samples, and one element."
    yield loss(BINARY, "basic", about, batch(2, 3, 4), batch(67, 1), batch(1))
    about = "Soft targets, and a weight for each label's positive term."
    soft: dict[str, Data] = batch(4, 4) | {
        "target": Draw((4, 4), kind="positive"),
        "pos_weight": [0.25, 4, 1, 2],
    }
    yield loss(BINARY, "pos-weight", about, soft)
    about = "Smoothing moves each target towards 1/2, however many labels there are."
    yield loss(BINARY, "smoothed", about, batch(3, 5), label_smoothing=0.3, reduction="sum")
    about = "The weight is on the smoothed target's term."
    yield once(BINARY, "pos-weight-smoothed", about, soft, label_smoothing=0.3)
    yield loss(
        BINARY,
        "saturated",
        "Logits whose sigmoid rounds to 0 or 1, and 0, where max(x, 0) and abs(x) have kinks.",
        {"x": [[-120, -20, 0, 20, 120]] * 2, "target": [[0] * 5, [1] * 5]},
        reduction="none",
    )


def _log_softmax(shape: Shape, seed: str) -> Array:
    logits = draw(Draw(high=3), shape, seed_of("divergence", seed)).astype(np.float64)
    return np.asarray(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))


def _divergences() -> Iterator[Case]:
    def batch(*shape: int, log: bool = False) -> dict[str, Data]:
        target = _log_softmax(shape, "teacher")
        return {"x": _log_softmax(shape, "student"), "target": target if log else np.exp(target)}

    about = "The sum is divided by the first axis alone: of 2, of 3 with 67 classes, and of 1."
    yield loss(KL, "batchmean", about, batch(2, 3, 5), batch(3, 67), batch(1, 4))
    about = "The targets are log-probabilities, and the mean is over all elements."
    logs = (batch(3, 5, log=True), batch(2, 3, 4, log=True))
    yield loss(KL, "log-target", about, *logs, log_target=True, reduction="mean")
    about = "Targets of 0, whose terms are 0, of 1, and too small to survive clipping."
    zeros: dict[str, Data] = {"target": [[0, 1, 0, 0], [0.5, 0, 0.5, 2**-30], [0.25, 0.75, 0, 0]]}
    far = {"x": [[-96, -0.5, -1, -32], [-24, -1, -0.5, -3], [-1, -2, -1, -2]]}
    yield loss(KL, "zero-targets", about, batch(3, 4) | zeros, far, reduction="none")
    about = "All targets are below 1e-7, so that no larger term hides a clipped one."
    tiny = batch(2, 4) | {"target": Draw((2, 4), low=2**-32, high=2**-30, kind="positive")}
    yield once(KL, "tiny-targets", about, tiny, reduction="none")
    yield loss(KL, "sum", "The terms are only summed.", batch(3, 5), batch(67), reduction="sum")


def _regression() -> Iterator[Case]:
    def batch(*shape: int) -> dict[str, Data]:
        """The errors stay clear of 0, by more than 16 bits blur."""
        target = draw(Draw(), shape, seed_of("regression", "target"))
        error = draw(Draw(low=0.125, high=3), shape, seed_of("regression", "error"))
        return {"x": target + error, "target": target}

    about = "The mean is over all elements: 24, then 67, then one."
    yield loss(REGRESSION, "mse", about, batch(2, 3, 4), batch(67), batch(1, 1))
    about = "In the second step some errors are exactly 0, as where both sides are padded."
    ties: dict[str, Data] = {"x": [[0, 1.5, 0], [-2, 0, 0]], "target": [[0, 0.5, 1], [0, 0, -1]]}
    yield loss(REGRESSION, "mae", about, batch(67), ties, function="mae")
    about = "Errors either side of delta, and then at it and at 0."
    for function, delta, reduction in (("huber", 1.5, "sum"), ("smooth_l1", 0.5, "none")):
        joints: dict[str, Data] = {"x": [delta, -delta, 0, 4, 0.25], "target": [0] * 5}
        name = function.replace("_", "-")
        options = {"function": function, "delta": delta, "reduction": reduction}
        yield loss(REGRESSION, name, about, batch(3, 7), joints, **options)
