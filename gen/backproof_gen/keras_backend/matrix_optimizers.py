"""Muon and Adafactor under the conventions that Keras lacks. `composed` describes the arguments."""

from typing import Any

from backproof.ops import matrix_optimizers as rules
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.composed import norm
from backproof_gen.keras_backend.framework import Named, Tensor, keras, ops


def _shape_scale(kind: str, shape: Shape) -> float:
    short = {"rms": 25, "tall": shape[1], "wide": shape[0], "none": max(shape)}[kind]
    return float(max(shape) / short) ** 0.5 if all(shape) else 1.0


class Muon(keras.optimizers.Muon):  # type: ignore[misc]
    """Keras's own takes the root in its scale in float32, and does not cast the rate."""

    def __init__(self, shape_scale: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.shape_scale = shape_scale

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        super().update_step(gradient, variable, ops.cast(learning_rate, variable.dtype))

    def lr_adjust(self, x: Tensor) -> Tensor:
        return x * _shape_scale(self.shape_scale, tuple(x.shape))


def muon(o: rules.Muon, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    """A Newton-Schulz step keeps the singular vectors, and maps each singular value."""
    mu, corrected = o.momentum, o.momentum_form == "corrected"
    share = 1.0 if o.momentum_form == "sum" else 1 - mu
    s["m"] = mu * s["m"] + share * g
    if not all(g.shape):
        return g
    if o.nesterov:
        u = mu / (1 - corrected * mu ** (t + 1)) * s["m"] + share / (1 - corrected * mu**t) * g
    else:
        u = s["m"] / (1 - corrected * mu**t)
    wide = "float64" if w.dtype == "float64" else "float32"
    left, sigma, right = ops.svd(ops.cast(u, wide), full_matrices=False)
    size = norm(sigma)
    if o.epsilon_placement == "added":
        sigma = sigma / (size + o.epsilon)
    else:
        sigma = sigma / _at_least(size, o.epsilon)
    for _ in range(o.ns_steps):
        sigma = o.ns_a * sigma + o.ns_b * sigma**3 + o.ns_c * sigma**5
    x = ops.cast((left * sigma) @ right, w.dtype)
    return lr * _shape_scale(o.shape_scale, tuple(w.shape)) * x


def adafactor(o: rules.Adafactor, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    """It decays the weight too, since it may need the weight's size from before."""
    if not all(g.shape):
        return g
    share, floored = t**-o.decay_exponent, o.epsilon_placement == "floor"
    squares = ops.square(g) if floored else ops.square(g) + o.epsilon
    if axes := o.factored(tuple(g.shape)):
        i, j = axes
        s["row"] = s["row"] + share * (ops.mean(squares, j) - s["row"])
        s["column"] = s["column"] + share * (ops.mean(squares, i) - s["column"])
        row = ops.expand_dims(s["row"], j)
        overall = _at_least(ops.mean(row, i, keepdims=True), floored * o.epsilon)
        root = ops.sqrt(row / overall) * ops.sqrt(ops.expand_dims(s["column"], i))
    else:
        s["v"] = s["v"] + share * (squares - s["v"])
        root = ops.sqrt(s["v"])
    u = g / _at_least(root, floored * o.epsilon)
    u = u / _at_least(_rms(u) / o.clip_threshold, 1.0)
    decay = lr * o.weight_decay * w
    rate = -_at_least(-lr, -(t**-0.5)) if o.relative_step else lr
    if o.weight_scale != "off":
        rate = rate * _at_least(_rms(w - decay if o.weight_scale == "decayed" else w), o.min_scale)
    return decay + rate * u


def _rms(x: Tensor) -> Tensor:
    return ops.sqrt(ops.mean(ops.square(x)))


def _at_least(x: Tensor, floor: float) -> Tensor:
    """`ops.maximum` would take a Python number through float32."""
    return ops.maximum(x, ops.zeros_like(x) + floor)
