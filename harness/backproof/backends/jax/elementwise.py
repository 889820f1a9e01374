"""Arithmetic, products, reductions and views, from `jax.numpy`."""

from typing import Any

import jax
import jax.numpy as jnp

from backproof.ops.elementwise import Binary, Matmul, Reduce, Unary
from backproof.ops.views import Slice, Transpose
from backproof.system.errors import Unsupported


def unary(o: Unary, x: Any) -> Any:
    if o.slope_at_zero == "zero":
        raise Unsupported("JAX's abs has the slope 1 at 0")
    if o.function == "power":
        return jnp.power(x, o.exponent if o.exponent % 1 else int(o.exponent))
    if o.function == "rsqrt":
        return jax.lax.rsqrt(x)
    return getattr(jnp, "negative" if o.function == "negate" else o.function)(x)


def binary(o: Binary, x: Any, other: Any) -> Any:
    return getattr(jnp, o.function)(x, other)


def matmul(_: Matmul, x: Any, other: Any) -> Any:
    return jnp.matmul(x, other)


def reduce(o: Reduce, x: Any) -> Any:
    if o.ties == "first":
        raise Unsupported("JAX's max shares the gradient among ties")
    return getattr(jnp, o.function)(x, o.reduced_axes or None, keepdims=o.keepdims)


def take_slice(o: Slice, x: Any) -> Any:
    return x[o.index(x.ndim)]


def transpose(o: Transpose, x: Any) -> Any:
    return jnp.transpose(x, o.permutation)
