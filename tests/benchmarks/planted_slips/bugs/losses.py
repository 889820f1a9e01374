"""Bugs of the losses."""

from ..formulas.losses import weighted_terms
from ..slips import backward_as, on_gradient, planter, with_slope

BUGS = []
cross_entropy = planter(BUGS, "cross_entropy", "loss/cross-entropy-*")
binary = planter(BUGS, "binary_cross_entropy", "loss/binary-cross-entropy-*")
kl = planter(BUGS, "kl_divergence", "loss/kl-divergence-*")
regression = planter(BUGS, "regression_loss", "loss/regression-*")
mse = planter(BUGS, "mse", "model/*mse*", "model/dense-*")
softmax = planter(BUGS, "softmax_cross_entropy", "model/*softmax*", "model/dense-*")


def smoothed_over_others(s):
    share = s.op.label_smoothing
    return (1 - share) * s.hot + share * (1 - s.hot) / max(s.classes - 1, 1)


cross_entropy(
    "a",
    "cross-entropy-counts-ignored",
    "The mean's denominator has 1 for each ignored target instead of leaving it out.",
    count=lambda s: s.count + (~s.kept).sum(),
)
cross_entropy(
    "b",
    "cross-entropy-mean-by-count",
    "With class weights, the mean divides by the number of kept targets instead of the sum of "
    "their weights.",
    count=lambda s: max(s.kept.sum(), 1),
)
cross_entropy(
    "b",
    "cross-entropy-smoothing-others",
    "Smoothing gives the target 1 - s and each other class s / (classes - 1) instead of adding s "
    "/ classes to every class.",
    q=smoothed_over_others,
)
cross_entropy(
    "a",
    "cross-entropy-gradient-unsmoothed",
    "The gradient uses the one-hot target instead of the smoothed one; the loss is right.",
    terms=lambda s: backward_as(s.terms, weighted_terms(s, s.hot)),
)
binary(
    "a",
    "binary-pos-weight-on-both",
    "pos_weight multiplies the whole term instead of its positive part alone.",
    terms=lambda s: s.w * (s.t * s.positive + (1 - s.t) * s.negative),
)
binary(
    "b",
    "binary-pos-weight-gradient",
    "The gradient is sigmoid(x) - pos_weight * t instead of sigmoid(x) * (1 - t + pos_weight * t) "
    "- pos_weight * t.",
    terms=lambda s: s.terms + with_slope(0 * s.x, s.x, s.x.sigmoid() * s.t * (1 - s.w)),
)
kl(
    "a",
    "kl-batchmean-over-elements",
    "batchmean divides by the number of elements instead of the batch size.",
    count=lambda s: s.x.numel(),
)
regression(
    "b",
    "huber-gradient-clamped-at-1",
    "Huber's gradient is the error clamped to [-1, 1] instead of [-delta, delta].",
    terms=lambda s: (
        with_slope(s.terms, s.e, s.e.clamp(-1, 1)) if s.op.function == "huber" else s.terms
    ),
)
mse(
    "a",
    "mse-gradient-over-batch",
    "The mse loss's gradient is divided by the size of the first axis instead of the number of "
    "elements; the loss is right.",
    loss=lambda s: on_gradient(s.loss, lambda g: g * s.y.numel() / len(s.y)),
)
softmax(
    "b",
    "softmax-loss-epsilon-in-log",
    "The softmax loss takes log(softmax(y) + 1e-7) instead of log_softmax(y), in both passes.",
    log_p=lambda s: (s.y.softmax(-1) + 1e-7).log(),
)
