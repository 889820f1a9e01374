"""Fully connected layers and the look-up, from Flax's `Dense`, `WeightNorm` and `Embed`."""

from typing import Any

from flax import linen as nn

from backproof.backends.jax.activations import activation
from backproof.ops.dense import Dense
from backproof.ops.vocabulary import Embedding
from backproof.system.errors import Unsupported


def dense(o: Dense, x: Any, **params: Any) -> Any:
    # Flax traces the initializer even for a given kernel, and its default divides by the features.
    layer = nn.Dense(o.units, use_bias=o.bias, kernel_init=nn.initializers.zeros)
    return activation(o.activation)(layer.apply({"params": params}, x))


def weightnorm_dense(o: Dense, x: Any, direction: Any, gain: Any, **bias: Any) -> Any:
    layer = nn.WeightNorm(nn.Dense(o.units, use_bias=o.bias), epsilon=0.0)
    params = {"layer_instance": {"kernel": direction, **bias}, "layer_instance/kernel/scale": gain}
    return activation(o.activation)(layer.apply({"params": params}, x))


def embedding(o: Embedding, indices: Any, table: Any) -> Any:
    if o.padding_index is not None:
        raise Unsupported("Flax's Embed has no padding index")
    if o.sparse:
        raise Unsupported("Flax's Embed has only a dense gradient")
    return nn.Embed(o.rows, o.units).apply({"params": {"embedding": table}}, indices)
