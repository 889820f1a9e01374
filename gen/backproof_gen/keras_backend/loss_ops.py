"""The loss ops, from `keras.losses`, which leaves a term for each row. Reductions are composed."""

from backproof.ops.cross_entropy import CrossEntropy, LinearCrossEntropy
from backproof.ops.pointwise_losses import (
    BinaryCrossEntropy,
    KLDivergence,
    PointwiseLoss,
    RegressionLoss,
)
from backproof_gen.keras_backend.framework import Named, Tensor, engine, keras, ops


def cross_entropy(
    op: CrossEntropy, dtype: str, inputs: Named, weights: Named, training: bool
) -> Named:
    # Keras tags a softmax's output with its input, and would use that. A copy has no tag.
    classes = inputs["x"].shape[-1]
    x = ops.reshape(engine.copy(inputs["x"]), (-1, classes))
    target = ops.reshape(inputs["target"], (-1,))
    kept = ops.not_equal(target, -1 if op.ignore_index is None else op.ignore_index)
    target, kept = ops.where(kept, target, ops.zeros_like(target)), ops.cast(kept, dtype)
    w = inputs.get("class_weights", ops.ones((classes,), dtype))
    sample_weights = ops.take(w, target) * kept
    terms = ops.sparse_categorical_crossentropy(target, x, from_logits=True) * sample_weights
    if s := op.label_smoothing:
        # Smoothing mixes in the mean of the losses that each class would have as the target.
        others = -ops.log_softmax(x)
        if op.weighting == "classes":
            uniform = ops.mean(others * w, -1) * kept
        else:
            uniform = ops.mean(others, -1) * sample_weights
        terms = terms * (1 - s) + uniform * s
    if op.reduction == "none":
        return {"y": ops.reshape(terms, inputs["target"].shape)}
    if op.reduction == "sum":
        return {"y": ops.sum(terms)}
    total = ops.sum(sample_weights if op.weighting == "classes" else kept)
    return {"y": ops.divide_no_nan(ops.sum(terms), total)}


def linear_cross_entropy(
    op: LinearCrossEntropy, dtype: str, inputs: Named, weights: Named, training: bool
) -> Named:
    logits = ops.tensordot(inputs["x"], weights["kernel"], 1)
    logits = logits + weights["bias"] if op.bias else logits
    return cross_entropy(op, dtype, inputs | {"x": logits}, {}, training)


def binary_cross_entropy(
    op: BinaryCrossEntropy, dtype: str, inputs: Named, weights: Named, training: bool
) -> Named:
    """The loss is linear in the target: a mixture of those of a positive and of a negative."""
    x, s = engine.copy(inputs["x"]), op.label_smoothing
    t = inputs["target"] + s * (0.5 - inputs["target"])
    if_positive = ops.binary_crossentropy(ops.ones_like(x), x, from_logits=True)
    if_negative = ops.binary_crossentropy(ops.zeros_like(x), x, from_logits=True)
    return _reduced(op, t * inputs.get("pos_weight", 1) * if_positive + (1 - t) * if_negative)


def kl_divergence(
    op: KLDivergence, dtype: str, inputs: Named, weights: Named, training: bool
) -> Named:
    """Composed, since Keras's own takes probabilities, and clips both at 1e-7."""
    x, target = inputs["x"], inputs["target"]
    if op.log_target:
        return _reduced(op, ops.exp(target) * (target - x))
    present = ops.greater(target, ops.zeros_like(target))
    return _reduced(op, target * ops.where(present, ops.log(target) - x, ops.zeros_like(x)))


def regression_loss(
    op: RegressionLoss, dtype: str, inputs: Named, weights: Named, training: bool
) -> Named:
    """Keras takes a mean over the last axis, so each element gets one of its own."""
    pair = [ops.expand_dims(inputs[port], -1) for port in ("target", "x")]
    if op.function == "mse":
        return _reduced(op, keras.losses.mean_squared_error(*pair))
    if op.function == "mae":
        return _reduced(op, keras.losses.mean_absolute_error(*pair))
    huber = keras.losses.huber(*pair, delta=op.delta)
    return _reduced(op, huber if op.function == "huber" else huber / op.delta)


def _reduced(op: PointwiseLoss, terms: Tensor) -> Named:
    if op.reduction == "none":
        return {"y": terms}
    if op.reduction == "batchmean":
        return {"y": ops.sum(ops.mean(terms, 0))}
    return {"y": ops.mean(terms) if op.reduction == "mean" else ops.sum(terms)}
