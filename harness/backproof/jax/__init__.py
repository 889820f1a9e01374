"""Check JAX kernels and optimizers."""

from backproof.jax.backend import Backend, describe_optimizer

__all__ = ["Backend", "describe_optimizer"]
