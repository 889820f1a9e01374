"""Check PyTorch kernels and optimizers."""

from backproof.torch.backend import Backend, describe_optimizer
from backproof.torch.function import check
from backproof.torch.optimizer import check_optimizer

__all__ = ["Backend", "check", "check_optimizer", "describe_optimizer"]
