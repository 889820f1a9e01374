"""Each declared activation, from `jax.nn`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax

from backproof.system.errors import Unsupported

Function: TypeAlias = Callable[[Any], Any]

_FUNCTIONS: dict[str, Function] = {
    "linear": jax.nn.identity,
    "tanh": jax.nn.tanh,
    "sigmoid": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "softsign": jax.nn.soft_sign,
    "hard_sigmoid": jax.nn.hard_sigmoid,
}


def activation(name: str) -> Function:
    if name not in _FUNCTIONS:
        raise Unsupported(f"JAX has no {name} activation")
    return _FUNCTIONS[name]
