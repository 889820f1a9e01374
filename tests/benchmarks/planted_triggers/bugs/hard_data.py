"""Bugs that need hard data. On any other, each gives the reference's result bit for bit."""

import numpy as np

from backproof.backends.numpy import (
    activations,
    attention,
    cross_entropy,
    elementwise,
    matrix_optimizers,
    pointwise_losses,
    scan,
)

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


@planted(
    "linear_cross_entropy",
    batch="a",
    trigger=lambda use: True,
    witness=passes(
        "linear_cross_entropy",
        {"x": [[1.0]], "target": [0]},
        weights={"kernel": [[-110.0]]},
        classes=1,
    ),
)
class MaximumFromZero(cross_entropy.LinearCrossEntropy):
    """The running maximum starts at 0, so a row whose logits are all below -88 underflows."""

    def logsumexp(self, x):
        with np.errstate(all="ignore"):
            flushed = np.where(x < -88, 0, np.exp(np.minimum(x, 0))).sum(-1, keepdims=True)
        return np.where(flushed == 0, np.log(np.finfo("float32").tiny), super().logsumexp(x))


@planted(
    "glu",
    batch="a",
    trigger=lambda use: use.op.function == "gelu_tanh",
    witness=passes("glu", {"x": [11.0], "other": [1.0]}, function="gelu_tanh"),
)
class TanhThroughExp(activations.GLU):
    """With `gelu_tanh`, tanh is (e^2u - 1) / (e^2u + 1), which is NaN for gates above 10.1."""

    def function(self, name):
        right = super().function(name)
        return right._replace(value=lambda z: np.where(z > 10.1, np.nan, right.value(z)))


class ClampedCumulativeGate(scan.Recurrence):
    def step(self, t, h, new):
        spent = self.given.g[t // 16 * 16 : t].sum(0)[..., None] < -60
        return np.where(spent, h + new, super().step(t, h, new))


@planted(
    "gated_linear_attention",
    batch="a",
    trigger=lambda use: use.op.scalar_gate,
    witness=passes(
        "gated_linear_attention",
        dict.fromkeys(("query", "key", "value"), (1, 2, 1)) | {"log_gate": [[[-61.0], [-1.0]]]},
        scalar_gate=True,
    ),
)
class SpentGate(scan.GatedLinearAttention):
    """Once scalar log gates sum to below -60 in a chunk of 16, its later steps do not decay."""

    recurrence = ClampedCumulativeGate


@planted(
    "reduce",
    batch="a",
    trigger=lambda use: use.op.ties == "first",
    witness=passes("reduce", {"x": [0.0] + [1.0] * 16, "dy": CLEAR}, function="max", ties="first"),
)
class TieToLowestLane(elementwise.Reduce):
    """With `ties=first`, of equal maxima the one in the lowest of 16 lanes wins, not the first."""

    def shares(self, terms):
        at = np.arange(terms.shape[-1])
        order = np.where(terms == terms.max(-1, keepdims=True), at % 16, 16)
        return (at == order.argmin(-1, keepdims=True)).astype(terms.dtype)


@planted(
    "adafactor",
    batch="a",
    trigger=lambda update: update.op.epsilon_placement == "floor",
    witness=updates("adafactor", [[1.0]], [[0.0]], epsilon=0.01, epsilon_placement="floor"),
)
class UnflooredMean(matrix_optimizers.Adafactor):
    """With a floor, a factored matrix whose gradients have all been 0 gives 0 / 0."""

    def variance(self, g, slots, fp):
        v = super().variance(g, slots, fp)
        if axes := self.rule.factored(g.shape):
            overall = np.expand_dims(slots["row"], axes[1]).sum(axes[0], keepdims=True)
            return np.where(overall == 0, np.nan, v)
        return v


@planted(
    "binary_cross_entropy",
    batch="a",
    trigger=lambda use: "pos_weight" in use.shapes and use.op.label_smoothing,
    witness=passes(
        "binary_cross_entropy",
        {"x": [20.0], "target": [0.0], "pos_weight": [2.0]},
        label_smoothing=0.25,
    ),
)
class ClippedProbabilities(pointwise_losses.BinaryCrossEntropy):
    """With `pos_weight` and smoothing, probabilities are clipped, as if logits ended at 16."""

    def terms_and_slopes(self, inputs):
        return super().terms_and_slopes(inputs | {"x": np.clip(inputs["x"], -16, 16)})


@planted(
    "activation",
    batch="b",
    trigger=lambda use: use.op.function == "elu" and use.op.alpha != 1,
    witness=passes("activation", {"x": [90.0], "dy": [1.0]}, function="elu", alpha=0.5),
)
class BlendedBranches(activations.Activate):
    """With its own `alpha`, ELU's slope blends both branches, so above 88.7 it is 0 * inf."""

    def backward(self, upstream):
        return {"x": np.where(self.x > 88.7, np.nan, super().backward(upstream)["x"])}


@planted(
    "attention",
    batch="b",
    trigger=lambda use: use.op.window and not use.op.causal,
    witness=passes(
        "attention",
        {"query": [[[1.0]]], "key": [[[-60.0], [60.0]]], "value": [[[1.0], [-1.0]]]},
        window=(0, 0),
        alignment="top_left",
    ),
)
class MaximumBeforeWindow(attention.Attention):
    """A two-sided window masks after exp, so a hidden score 104 above the seen ones gives y = 0."""

    def scores(self, inputs):
        s = super().scores(inputs)
        self.largest = s.max(-1, keepdims=True)
        return s

    def softmax(self, s):
        underflows = s.max(-1, keepdims=True) < self.largest - 104
        return np.where(underflows, 0, super().softmax(s))


@planted(
    "regression_loss",
    batch="b",
    trigger=lambda use: use.op.function == "huber" and use.op.reduction == "none",
    witness=passes(
        "regression_loss", {"x": [1.0], "target": [0.0]}, function="huber", reduction="none"
    ),
)
class NeitherBranch(pointwise_losses.RegressionLoss):
    """An unreduced `huber` masks by `<` and `>`, so an error of exactly delta gives 0."""

    def terms_and_slopes(self, inputs):
        between = abs(inputs["x"] - inputs["target"]) == self.op.delta
        return tuple(np.where(between, 0, part) for part in super().terms_and_slopes(inputs))


@planted(
    "binary",
    batch="b",
    trigger=lambda use: use.op.function == "divide",
    witness=passes("binary", {"x": [0.0], "other": [1.0], "dy": [1.0]}, function="divide"),
)
class ReciprocalFromOutput(elementwise.Binary):
    """A quotient's dx takes 1 / other as y / x, guarded, so it is 0 where x is exactly 0."""

    def partials(self, dy):
        da, db = super().partials(dy)
        return np.where(self.a == 0, 0, da), db


@planted(
    "unary",
    batch="b",
    trigger=lambda use: use.op.function == "tan",
    witness=passes("unary", {"x": [27.0]}, function="tan"),
)
class ShortRangeReduction(elementwise.Unary):
    """`tan` subtracts at most 8 periods, and clamps what is left: it is wrong beyond 8.25 pi."""

    def forward(self, inputs, weights, training):
        limit = 8.25 * np.pi
        return super().forward({"x": np.clip(inputs["x"], -limit, limit)}, weights, training)
