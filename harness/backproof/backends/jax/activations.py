"""Each declared activation and the ops that apply one alone, from `jax.nn`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from backproof.ops.activations import GLU, Activate, Softmax
from backproof.system.errors import Unsupported

Function: TypeAlias = Callable[[Any], Any]

_FUNCTIONS: dict[str, Function] = {
    "linear": jax.nn.identity,
    "tanh": jax.nn.tanh,
    "sigmoid": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "softsign": jax.nn.soft_sign,
    "hard_sigmoid": jax.nn.hard_sigmoid,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "elu": jax.nn.elu,
    "leaky_relu": jax.nn.leaky_relu,
}


def activation(name: str) -> Function:
    if name not in _FUNCTIONS:
        raise Unsupported(f"JAX has no {name} activation")
    return _FUNCTIONS[name]


def activate(o: Activate, x: Any) -> Any:
    if o.slope_at_zero == "left":
        raise Unsupported("JAX's leaky ReLU has the right slope at 0")
    if o.function == "leaky_relu":
        return jax.nn.leaky_relu(x, o.negative_slope)
    if o.function == "elu":
        return jax.nn.elu(x, o.alpha)
    return activation(o.function)(x)


def softmax(o: Softmax, x: Any) -> Any:
    return (jax.nn.log_softmax if o.log else jax.nn.softmax)(x, o.axis)


def glu(o: GLU, x: Any, other: Any = None) -> Any:
    """JAX has a function only for the sigmoid on the last half."""
    if o.packed == "gate_last" and o.function == "sigmoid":
        return jax.nn.glu(x)
    first, last = jnp.split(x, 2, axis=-1) if o.packed else (x, other)
    gate, other = (last, first) if o.packed == "gate_last" else (first, last)
    return activation(o.function)(gate) * other
