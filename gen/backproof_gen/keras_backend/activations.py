"""Each declared activation, as a Keras layer takes it, and the ops that apply one alone."""

import math
from typing import Any

from backproof.ops.activations import GLU, NEGATIVE_SLOPE, Activate, Activation, Softmax
from backproof_gen.keras_backend.framework import Named, Tensor, keras, ops


def hard_sigmoid_fifth(z: Tensor) -> Tensor:
    return ops.clip(z / 5 + 0.5, 0, 1)


# Bidirectional copies its layer through a config, which names the activation.
keras.saving.register_keras_serializable("backproof")(hard_sigmoid_fifth)


def _narrow(z: Tensor) -> bool:
    """TensorFlow's GELUs round their constants to float32, so they serve only below float64."""
    return bool(keras.backend.standardize_dtype(z.dtype) != "float64")


def gelu(z: Tensor) -> Tensor:
    if _narrow(z):
        return ops.gelu(z, approximate=False)
    return z / 2 * (1 + ops.erf(z / math.sqrt(2)))


def gelu_tanh(z: Tensor) -> Tensor:
    if _narrow(z):
        return ops.gelu(z, approximate=True)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    return z * ops.sigmoid(math.sqrt(8 / math.pi) * z * (1 + 0.044715 * ops.square(z)))


def leaky_relu(z: Tensor, slope: float = NEGATIVE_SLOPE, at_zero: str | None = None) -> Tensor:
    """TensorFlow's own rounds the slope to float32."""
    return ops.where(z >= 0 if at_zero == "right" else z > 0, z, slope * z)


_COMPOSED = {f.__name__: f for f in (hard_sigmoid_fifth, gelu, gelu_tanh, leaky_relu)}


def activation(name: Activation) -> Any:
    return _COMPOSED.get(name, name)


def activate(name: Activation, z: Tensor) -> Tensor:
    return keras.activations.get(activation(name))(z)


def alone(op: Activate, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    if op.function == "leaky_relu":
        return {"y": leaky_relu(x, op.negative_slope, op.slope_at_zero)}
    if op.function == "elu":
        return {"y": ops.elu(x, op.alpha)}
    return {"y": activate(op.function, x)}


def softmax(op: Softmax, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    return {"y": (ops.log_softmax if op.log else ops.softmax)(inputs["x"], op.axis)}


def glu(op: GLU, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    half = x.shape[-1] // 2
    first, last = (x[..., :half], x[..., half:]) if op.packed else (x, inputs["other"])
    gate, other = (last, first) if op.packed == "gate_last" else (first, last)
    return {"y": activate(op.function, gate) * other}
