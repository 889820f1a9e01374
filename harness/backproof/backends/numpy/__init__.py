"""The reference backend: plain NumPy with hand-derived backward passes."""

from backproof.backends.numpy.backend import NumpyBackend

__all__ = ["NumpyBackend"]
