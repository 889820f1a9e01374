"""PyTorch, with each of its three implementations of the optimizers."""

from backproof.backends.torch.backend import ForeachBackend, FusedBackend, TorchBackend

__all__ = ["ForeachBackend", "FusedBackend", "TorchBackend"]
