"""Each declared activation, as a Keras layer takes it."""

from typing import Any

from backproof.ops.activations import Activation
from backproof_gen.keras_backend.framework import Tensor, keras, ops


def hard_sigmoid_fifth(z: Tensor) -> Tensor:
    return ops.clip(z / 5 + 0.5, 0, 1)


# Bidirectional copies its layer through a config, which names the activation.
keras.saving.register_keras_serializable("backproof")(hard_sigmoid_fifth)


def activation(name: Activation) -> Any:
    return hard_sigmoid_fifth if name == "hard_sigmoid_fifth" else name


def activate(name: Activation, z: Tensor) -> Tensor:
    return keras.activations.get(activation(name))(z)
