"""JAX beneath Keras."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np

from backproof.tensors.arrays import Array
from backproof_gen.keras_backend.engines import Engine, Named, Pass, Tensor


class JaxEngine(Engine):
    version = f"JAX {jax.__version__}"

    @contextmanager
    def scope(self, dtype: str) -> Iterator[None]:
        # With Keras's explicit_x64 alone, JAX takes a float64 constant through float32.
        with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(dtype == "float64"):
            yield

    def tensor(self, value: Array) -> Tensor:
        return jnp.array(value, value.dtype)

    def copy(self, tensor: Tensor) -> Tensor:
        return jnp.copy(tensor)

    def differentiate(self, forward: Pass) -> tuple[Named, Named]:
        """JAX differentiates only by arguments, so a zero argument is added to each watched tensor.

        The pass is compiled whole, as Keras's own training step is.
        """

        def watched() -> Named:
            found: Named = {}
            forward(found.setdefault)
            return found

        def total(offsets: Named) -> tuple[Tensor, Named]:
            terms, tensors = forward(lambda name, tensor: tensor + offsets[name])
            return sum(terms), tensors

        zeros = {
            k: self.tensor(np.zeros(v.shape, v.dtype)) for k, v in jax.eval_shape(watched).items()
        }
        gradients, tensors = jax.jit(jax.grad(total, has_aux=True))(zeros)
        return tensors, gradients


ENGINE = JaxEngine()
