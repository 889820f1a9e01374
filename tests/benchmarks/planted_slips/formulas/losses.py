"""The losses that are ops, and those that end a model."""

import torch
from torch.nn import functional


def reduce(s, count):
    s.count = count
    if s.op.reduction == "none":
        s.y = s.terms
    else:
        s.y = s.terms.sum() if s.op.reduction == "sum" else s.terms.sum() / s.count


def cross_entropy(s):
    op, s.classes = s.op, s.x.shape[-1]
    s.kept = s.target != (-100 if op.ignore_index is None else op.ignore_index)
    target = (s.target * s.kept).long()
    w = s.x.new_ones(s.classes) if s.class_weights is None else s.class_weights
    s.hot = functional.one_hot(target, s.classes).to(s.x.dtype)
    s.q = (1 - op.label_smoothing) * s.hot + op.label_smoothing / s.classes
    s.weights = (w if op.weighting == "classes" else w[target][..., None]) * s.kept[..., None]
    s.log_p = s.x.log_softmax(-1)
    s.terms = weighted_terms(s, s.q)
    reduce(s, (w[target] * s.kept).sum() if op.weighting == "classes" else max(s.kept.sum(), 1))


def weighted_terms(s, q):
    shares = s.weights * q
    return -(shares * s.log_p.masked_fill(shares == 0, 0)).sum(-1)


def binary_cross_entropy(s):
    s.t = (1 - s.op.label_smoothing) * s.target + s.op.label_smoothing / 2
    s.w = 1 if s.pos_weight is None else s.pos_weight
    s.positive, s.negative = -functional.logsigmoid(s.x), -functional.logsigmoid(-s.x)
    s.terms = s.w * s.t * s.positive + (1 - s.t) * s.negative
    reduce(s, s.terms.numel())


def kl_divergence(s):
    s.terms = functional.kl_div(s.x, s.target, reduction="none", log_target=s.op.log_target)
    reduce(s, len(s.x) if s.op.reduction == "batchmean" else s.x.numel())


def regression_loss(s):
    s.e, function = s.x - s.target, s.op.function
    if function in ("mse", "mae"):
        s.terms = s.e.square() if function == "mse" else s.e.abs()
    else:
        huber = functional.huber_loss(s.e, torch.zeros_like(s.e), "none", s.op.delta)
        s.terms = huber if function == "huber" else huber / s.op.delta
    reduce(s, s.terms.numel())


def mse(s):
    s.loss = functional.mse_loss(s.y, s.label)


def sigmoid_cross_entropy(s):
    s.loss = functional.binary_cross_entropy_with_logits(s.y, s.label)


def softmax_cross_entropy(s):
    s.log_p = s.y.log_softmax(-1)
    s.loss = -(s.label * s.log_p).sum(-1).mean()


LAYERS = {
    formula.__name__: formula
    for formula in (cross_entropy, binary_cross_entropy, kl_divergence, regression_loss)
}
LOSSES = {
    formula.__name__: formula for formula in (mse, sigmoid_cross_entropy, softmax_cross_entropy)
}
