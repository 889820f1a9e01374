"""The Keras backend's table of ops."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from backproof.system.tables import gathered
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend import (
    attention,
    convolution,
    dense,
    recurrent,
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
}
LAYERS |= gathered(__file__, __package__, "TABLE")
LAYERS |= {k: _composed(v) for k, v in gathered(__file__, __package__, "COMPOSED").items()}
