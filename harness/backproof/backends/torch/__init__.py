"""PyTorch: with each of its three implementations of the optimizers, and compiled."""

from backproof.backends.torch.backend import ForeachBackend, FusedBackend, TorchBackend
from backproof.backends.torch.compiled import CompiledBackend

__all__ = ["CompiledBackend", "ForeachBackend", "FusedBackend", "TorchBackend"]
