"""Check JAX kernels and optimizers."""

from backproof.jax.backend import Backend, describe_optimizer
from backproof.jax.function import check
from backproof.jax.optimizer import check_optimizer

__all__ = ["Backend", "check", "check_optimizer", "describe_optimizer"]
