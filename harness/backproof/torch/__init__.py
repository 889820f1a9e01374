"""Check PyTorch kernels and optimizers."""

from backproof.torch.backend import Backend, describe_optimizer
from backproof.torch.function import check

__all__ = ["Backend", "check", "describe_optimizer"]
