"""Make a loaded model mean what it meant to the Keras that saved it."""

import re
from typing import Any

import keras

from backproof_gen.keras_models.graph import keras_name

_SEQUENCE_LAYERS = (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed)
_STOPS_MASKS = (3, 16)
"""Before this version, the layers above passed a mask on to the next layer."""


def restore_meaning(model: Any, saved_by: str) -> list[str]:
    """Change the model's layers to suit, and return what stands in the way of that."""
    found = re.match(r"(\d+)\.(\d+)", saved_by)
    layers = list(model._flatten_layers())
    sequences = [layer for layer in layers if isinstance(layer, _SEQUENCE_LAYERS)]
    if not found:
        if not any(getattr(layer, "mask_zero", False) for layer in layers):
            return []
        return [
            f"{layer.name} ({keras_name(layer)}): it passes a mask on only up to Keras 3.15, and "
            "the file does not say which Keras saved it"
            for layer in sequences
            if getattr(layer, "return_sequences", True)
        ]
    if (int(found[1]), int(found[2])) < _STOPS_MASKS:
        for layer in sequences:
            layer.supports_masking = True
    return []
