"""The Keras backend's table of ops."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend import (
    activations,
    attention,
    convolution,
    dense,
    elementwise,
    loss_ops,
    moe,
    normalization,
    pool,
    recurrent,
    resize,
    rope,
    scan,
    vocabulary,
    weightless,
)
from backproof_gen.keras_backend.framework import Forward, Named

Builder: TypeAlias = Callable[[Any, Mapping[str, Shape], str], Forward]
"""Takes the op's options, the shapes of its weights and the dtype."""


def _composed(forward: Callable[[Any, str, Named, Named, bool], Named]) -> Builder:
    """For an op that is written in `keras.ops` alone, and so has no layer to build."""
    return lambda op, shapes, dtype: partial(forward, op, dtype)


LAYERS: dict[str, Builder] = {
    "rnn": recurrent.Stack,
    "lstm": recurrent.Stack,
    "gru": recurrent.Stack,
    "dense": dense.dense,
    "weightnorm_dense": dense.weightnorm_dense,
    "conv": convolution.conv,
    "conv_transpose": convolution.conv_transpose,
    "row_conv": convolution.row_conv,
    "embedding": vocabulary.embedding,
    "hsigmoid": _composed(vocabulary.hsigmoid),
    "attention": _composed(attention.attention),
    "biaffine": _composed(attention.biaffine),
    "dropout": _composed(weightless.dropout),
    "positional_encoding": _composed(weightless.positional_encoding),
    "add": _composed(weightless.add),
    "concat": _composed(weightless.concat),
    "reshape": _composed(weightless.reshape),
    "layer_norm": _composed(normalization.layer_norm),
    "rms_norm": _composed(normalization.rms_norm),
    "group_norm": normalization.group_norm,
    "batch_norm": normalization.batch_norm,
    "pool": _composed(pool.pool),
    "resize": _composed(resize.resize),
    "activation": _composed(activations.alone),
    "softmax": _composed(activations.softmax),
    "glu": _composed(activations.glu),
    "unary": _composed(elementwise.unary),
    "binary": _composed(elementwise.binary),
    "matmul": _composed(elementwise.matmul),
    "reduce": _composed(elementwise.reduce),
    "slice": _composed(elementwise.take_slice),
    "transpose": _composed(elementwise.transpose),
    "cross_entropy": _composed(loss_ops.cross_entropy),
    "linear_cross_entropy": _composed(loss_ops.linear_cross_entropy),
    "binary_cross_entropy": _composed(loss_ops.binary_cross_entropy),
    "kl_divergence": _composed(loss_ops.kl_divergence),
    "regression_loss": _composed(loss_ops.regression_loss),
    "rope": _composed(rope.rope),
    "moe": _composed(moe.moe),
    "selective_scan": _composed(scan.selective_scan),
    "gated_linear_attention": _composed(scan.gated_linear_attention),
}
