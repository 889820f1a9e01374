"""The ops without weights, from `jax.numpy`."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from backproof.ops.weightless import Add, Concat, Dropout, PositionalEncoding, Reshape


def dropout(o: Dropout, x: Any, mask: Any = None) -> Any:
    """`nn.Dropout` takes no given mask."""
    return x if mask is None else x * mask / (1 - o.rate)


def positional_encoding(o: PositionalEncoding, x: Any) -> Any:
    """Flax has no such layer. As in its examples, the table is a constant from NumPy."""
    time, feature = np.indices(x.shape[1:])
    angles = time / o.base ** (feature // 2 * 2 / x.shape[2])
    return x + np.where(feature % 2, np.cos(angles), np.sin(angles)).astype(x.dtype)


def add(_: Add, x: Any, other: Any) -> Any:
    return jnp.add(x, other)


def concat(_: Concat, x: Any, other: Any) -> Any:
    return jnp.concatenate([x, other], axis=-1)


def reshape(o: Reshape, x: Any) -> Any:
    return jnp.reshape(x, o.shape)
