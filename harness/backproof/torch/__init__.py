"""Check PyTorch kernels and optimizers."""

from backproof.torch.backend import Backend, describe_optimizer

__all__ = ["Backend", "describe_optimizer"]
