"""Load Keras on the framework that `KERAS_BACKEND` names. The other modules import it from here."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from backproof_gen.keras_backend.engines import Engine, Named, Tensor

# Keras reads the variable once, on import. The framework comes first, so that it is the module
# named when both are missing.
_name = os.environ.setdefault("KERAS_BACKEND", "tensorflow")
engine: Engine = import_module(f"backproof_gen.keras_backend.engines.{_name}").ENGINE
keras: Any = import_module("keras")
ops = keras.ops

__all__ = ["Forward", "Named", "Tensor", "engine", "keras", "ops"]

# The only mode on TensorFlow. Elsewhere the default rounds each float64 result to float32.
keras.config.set_x64_mode("explicit_x64")

Forward: TypeAlias = Callable[[Named, Named, bool], Named]
"""One node: takes its inputs, its weights and whether it is training; returns its outputs."""
