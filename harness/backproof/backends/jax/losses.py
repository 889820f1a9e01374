"""The loss ops, from `optax.losses`. It leaves masks, weights and reductions to its caller."""

from typing import Any

import jax
import jax.numpy as jnp
from optax import losses

from backproof.backends.jax.dense import dense
from backproof.ops.cross_entropy import CrossEntropy, LinearCrossEntropy
from backproof.ops.dense import Dense
from backproof.ops.pointwise_losses import (
    BinaryCrossEntropy,
    KLDivergence,
    PointwiseLoss,
    RegressionLoss,
)


def cross_entropy(o: CrossEntropy, x: Any, target: Any, class_weights: Any = None) -> Any:
    classes = x.shape[-1]
    kept = jnp.full(target.shape, True) if o.ignore_index is None else target != o.ignore_index
    target = jnp.where(kept, target, 0)
    w = jnp.ones(classes, x.dtype) if class_weights is None else class_weights
    if o.label_smoothing:
        q = losses.smooth_labels(jax.nn.one_hot(target, classes, dtype=x.dtype), o.label_smoothing)
        weights = w if o.weighting == "classes" else w[target][..., None]
        terms = losses.softmax_cross_entropy(x, q * weights)
    else:
        terms = losses.softmax_cross_entropy_with_integer_labels(x, target) * w[target]
    terms = jnp.where(kept, terms, 0)
    if o.reduction != "mean":
        return terms.sum() if o.reduction == "sum" else terms
    total = (w[target] * kept).sum() if o.weighting == "classes" else jnp.maximum(kept.sum(), 1)
    return (terms / total).sum()


def linear_cross_entropy(
    o: LinearCrossEntropy, x: Any, target: Any, class_weights: Any = None, **params: Any
) -> Any:
    logits = dense(Dense(units=o.classes, bias=o.bias), x, **params)
    return cross_entropy(o, logits, target, class_weights)


def binary_cross_entropy(o: BinaryCrossEntropy, x: Any, target: Any, pos_weight: Any = None) -> Any:
    t = target * (1 - o.label_smoothing) + o.label_smoothing / 2
    terms = losses.sigmoid_binary_cross_entropy(x, t)
    if pos_weight is not None:  # optax has no such weight.
        terms = -pos_weight * t * jax.nn.log_sigmoid(x) - (1 - t) * jax.nn.log_sigmoid(-x)
    return _reduced(o, terms)


def kl_divergence(o: KLDivergence, x: Any, target: Any) -> Any:
    """optax sums over the last axis, so each element gets one of its own."""
    loss = losses.kl_divergence_with_log_targets if o.log_target else losses.kl_divergence
    return _reduced(o, loss(x[..., None], target[..., None]))


def regression_loss(o: RegressionLoss, x: Any, target: Any) -> Any:
    if o.function == "mse":
        return _reduced(o, losses.squared_error(x, target))
    if o.function == "mae":  # optax has none, and `jnp.abs` has the slope 1 at 0.
        return _reduced(o, (x - target) * jnp.sign(x - target))
    huber = losses.huber_loss(x, target, delta=o.delta)
    return _reduced(o, huber if o.function == "huber" else huber / o.delta)


def _reduced(o: PointwiseLoss, terms: Any) -> Any:
    if o.reduction == "batchmean":
        return terms.sum() / len(terms)
    return (
        terms if o.reduction == "none" else terms.mean() if o.reduction == "mean" else terms.sum()
    )
