"""Losses with a term for each element of `x` and of a target of the same shape."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from backproof.ops.declaration import ANY, Op, Shapes, Tensor, doc, shape_of
from backproof.ops.losses import LabelSmoothing, Reduction
from backproof.tensors.arrays import Shape


class PointwiseLoss(Op, frozen=True, kw_only=True):
    reduction: str

    inputs: ClassVar[dict[str, Tensor]] = {"x": Tensor(ANY), "target": Tensor(ANY, "constant")}
    outputs: ClassVar = {"y": Tensor(ANY, note="a scalar, or with `reduction=none` as `x`")}
    may_be_empty: ClassVar = ANY

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        return Shapes({"x": x, "target": x}, {"y": x if self.reduction == "none" else ()})

    def axes(self, name: str) -> tuple[str, ...]:
        return () if name == "y" and self.reduction != "none" else super().axes(name)


class BinaryCrossEntropy(PointwiseLoss, frozen=True, kw_only=True):
    """Sigmoid cross-entropy of logits. The mean is over all elements.

    t    = (1 - s) * target + s / 2
    term = pos_weight * t * softplus(-x) + (1 - t) * softplus(x)
    """

    reduction: Reduction = "mean"
    label_smoothing: LabelSmoothing = 0.0

    inputs: ClassVar = {
        "x": Tensor(("...", "labels")),
        "target": Tensor(("...", "labels"), "constant", note="each from 0 to 1"),
        "pos_weight": Tensor(("labels",), "constant", optional=True, note="by default ones"),
    }

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        plain = super().shapes(given)
        return Shapes(plain.inputs | {"pos_weight": given["x"][-1:]}, plain.outputs)

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        return {"target": (0.0, 1.0), "pos_weight": (0.25, 4.0)}


class KLDivergence(PointwiseLoss, frozen=True, kw_only=True):
    """The Kullback-Leibler divergence of a target `p` from the log-probabilities `x`.

        term = p * (log(p) - x), or 0 where p = 0

    Neither needs to be normalised.
    """

    reduction: Annotated[
        Literal["batchmean", "mean", "sum", "none"],
        doc("The terms' sum over the size of the first axis, their mean, their sum, or the terms."),
    ] = "batchmean"
    log_target: Annotated[bool, doc("Whether `target` holds `log(p)`.")] = False

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        return {} if self.log_target else {"target": (0.0, 1.0)}


class RegressionLoss(PointwiseLoss, frozen=True, kw_only=True):
    """A function of the error `e = x - target`. The mean is over all elements.

    mse:        term = e^2
    mae:        term = abs(e), whose slope at 0 is 0
    huber:      term = e^2 / 2 if abs(e) <= delta, else delta * (abs(e) - delta / 2)
    smooth_l1:  term = huber / delta
    """

    reduction: Reduction = "mean"
    function: Annotated[Literal["mse", "mae", "huber", "smooth_l1"], doc("Gives a term.")] = "mse"
    delta: Annotated[float, doc("Where `huber` and `smooth_l1` turn linear.", gt=0)] = 1.0

    def __post_init__(self) -> None:
        if self.function in ("mse", "mae") and self.delta != 1:
            raise ValueError(f"{self.function} has no delta")
