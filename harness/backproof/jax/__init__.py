"""Check JAX kernels and optimizers."""

from backproof.jax.backend import Backend, describe_optimizer
from backproof.jax.function import check

__all__ = ["Backend", "check", "describe_optimizer"]
