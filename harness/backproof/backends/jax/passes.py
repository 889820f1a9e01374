"""Run a function and its derivative as one compiled program."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import numpy as np

from backproof.backends.jax.compiler import compiled
from backproof.tensors.arrays import Tensors


class Passes:
    """One call of `function(settings, real, indices)`, which returns arrays by name.

    Compiling takes far longer than running, so the forward pass is the backward pass's program
    with zeros upstream. All calls with equal settings, shapes and dtypes share that program.
    """

    def __init__(
        self,
        effort: str,
        function: Callable[..., Any],
        settings: Hashable,
        real: Any,
        indices: Any = None,
    ) -> None:
        arguments = (function, settings, real, indices)
        self.program = partial(compiled(_both, effort, static=2), *arguments)
        shapes = _outputs.eval_shape(*arguments)
        self.zeros = {name: np.zeros(like.shape, like.dtype) for name, like in shapes.items()}
        self.outputs: Tensors = jax.device_get(self.program(self.zeros)[0])

    def backward(self, upstream: Tensors) -> Any:
        """The gradients, in the structure of `real`. An absent upstream gradient is zero."""
        return jax.device_get(self.program(self.zeros | upstream)[1])


# Jitted only so that one trace serves both for the shapes and for the derivative.
@partial(jax.jit, static_argnums=(0, 1))
def _outputs(function: Callable[..., Any], settings: Hashable, real: Any, indices: Any) -> Any:
    return function(settings, real, indices)


def _both(
    function: Callable[..., Any], settings: Hashable, real: Any, indices: Any, upstream: Tensors
) -> Any:
    outputs, pull_back = jax.vjp(lambda real: _outputs(function, settings, real, indices), real)
    return outputs, pull_back(upstream)[0]
