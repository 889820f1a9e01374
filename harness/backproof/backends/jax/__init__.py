"""JAX as a backend: Flax's layers and optax's optimizers and losses, under `jax.jit`."""

from backproof.backends.jax.backend import JaxBackend

__all__ = ["JaxBackend"]
