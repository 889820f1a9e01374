"""Keras on TensorFlow as a backend. Run in float64, it records the goldens."""

from backproof_gen.keras_backend.backend import KerasBackend

__all__ = ["KerasBackend"]
