"""Keras as a backend. Run on TensorFlow in float64, it records the goldens."""

from backproof_gen.keras_backend.backend import KerasBackend

__all__ = ["KerasBackend"]
