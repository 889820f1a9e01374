"""Activations and their derivatives, and the ops that apply one alone."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import activations as ops
from backproof.ops.declaration import O
from backproof.tensors.arrays import Array, Tensors

FLAT = 10
"""From here on, a GELU's slope is 0 or 1 in float64. Powers of `z` would only magnify errors."""


class Activation(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]
    """The derivative, from the argument `z` and the value `y`."""


def activation(name: str, fp: Arithmetic) -> Activation:
    def hard_sigmoid(width: int) -> Activation:
        return Activation(
            lambda z: fp.round(np.clip(z / width + 0.5, 0, 1)),
            lambda z, y: np.maximum(fp.sign(width / 2 - abs(z)), 0) / width,
        )

    return {
        "linear": Activation(fp.round, lambda z, y: np.ones_like(z)),
        "tanh": Activation(fp.tanh, lambda z, y: 1 - y * y),
        "sigmoid": Activation(fp.sigmoid, lambda z, y: y * (1 - y)),
        "relu": Activation(
            lambda z: fp.round(np.maximum(z, 0)), lambda z, y: np.maximum(fp.sign(z), 0)
        ),
        "softsign": Activation(
            lambda z: fp.round(z / (1 + abs(z))), lambda z, y: 1 / (1 + abs(z)) ** 2
        ),
        "hard_sigmoid": hard_sigmoid(6),
        "hard_sigmoid_fifth": hard_sigmoid(5),
        "gelu": gelu(fp),
        "gelu_tanh": gelu_tanh(fp),
        "silu": silu(fp),
        "softplus": softplus(fp),
        "elu": elu(fp, 1.0),
        "leaky_relu": leaky_relu(fp, ops.NEGATIVE_SLOPE),
    }[name]


def gelu(fp: Arithmetic) -> Activation:
    def slope(z: Array, y: Array) -> Array:
        z = np.clip(z, -FLAT, FLAT)
        density = fp.exp(-fp.round(z * z / 2)) / math.sqrt(2 * math.pi)
        return fp.normal_cdf(z) + fp.round(z * density)

    return Activation(lambda z: fp.round(z * fp.normal_cdf(z)), slope)


def gelu_tanh(fp: Arithmetic) -> Activation:
    c, a = math.sqrt(2 / math.pi), 0.044715

    def tanh(z: Array) -> Array:
        return fp.tanh(c * (z + a * z**3))

    def slope(z: Array, y: Array) -> Array:
        z = np.clip(z, -FLAT, FLAT)
        t = tanh(z)
        return np.asarray((1 + t) / 2 + z * (1 - t * t) / 2 * c * (1 + 3 * a * z * z))

    return Activation(lambda z: fp.round(z * (1 + tanh(z)) / 2), slope)


def silu(fp: Arithmetic) -> Activation:
    def slope(z: Array, y: Array) -> Array:
        s = fp.sigmoid(z)
        return np.asarray(s + z * s * (1 - s))

    return Activation(lambda z: fp.round(z * fp.sigmoid(z)), slope)


def softplus(fp: Arithmetic) -> Activation:
    return Activation(
        lambda z: fp.round(np.maximum(z, 0) + fp.log(fp.round(1 + fp.exp(-abs(z))))),
        lambda z, y: fp.sigmoid(z),
    )


def elu(fp: Arithmetic, alpha: float) -> Activation:
    def left(z: Array) -> Array:
        return alpha * fp.exp(np.minimum(z, 0))

    def slope(z: Array, y: Array) -> Array:
        """A kernel may keep only `y`, and take the slope on the left as `y + alpha`."""
        if alpha != 1:
            fp.unspecified(z)
        return np.where(fp.sign(z) > 0, 1, y + alpha)

    return Activation(lambda z: fp.round(np.where(z > 0, z, left(z) - alpha)), slope)


def leaky_relu(fp: Arithmetic, negative_slope: float, at_zero: str | None = None) -> Activation:
    def slope(z: Array, y: Array) -> Array:
        if at_zero is None:
            fp.unspecified(z)
        right = fp.sign(z) >= 0 if at_zero == "right" else fp.sign(z) > 0
        return np.where(right, np.ones_like(z), negative_slope)

    return Activation(lambda z: fp.round(np.maximum(z, negative_slope * z)), slope)


class Activated(NumpyLayer[O]):
    """A layer that applies an activation."""

    def function(self, name: str) -> Activation:
        return activation(name, self.fp)


class Activate(Activated[ops.Activate]):
    def function(self, name: str) -> Activation:
        if name == "leaky_relu":
            return leaky_relu(self.fp, self.op.negative_slope, self.op.slope_at_zero)
        if name == "elu":
            return elu(self.fp, self.op.alpha)
        if name == "softsign":  # From the rounded `y` its slope cancels, as autograd's does.
            return super().function(name)._replace(slope=lambda z, y: (1 - abs(y)) ** 2)
        return super().function(name)

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.f, self.x = self.function(self.op.function), inputs["x"]
        self.y = self.f.value(self.x)
        return {"y": self.y}

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": self.fp.round(upstream["y"] * self.f.slope(self.x, self.y))}


class Softmax(NumpyLayer[ops.Softmax]):
    def total(self, terms: Array) -> Array:
        return np.expand_dims(self.fp.sum(terms, self.op.axis), self.op.axis)

    def shifted(self, x: Array) -> Array:
        """A shift changes nothing but keeps `exp` from overflowing."""
        return self.fp.round(x - x.max(self.op.axis, keepdims=True))

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp, z = self.fp, self.shifted(inputs["x"])
        e = fp.exp(z)
        total = self.total(e)
        self.y = fp.round(z - fp.log(total) if self.op.log else e / total)
        return {"y": self.y}

    def backward(self, upstream: Tensors) -> Tensors:
        fp, y, dy = self.fp, self.y, upstream["y"]
        if self.op.log:
            return {"x": fp.round(dy - fp.exp(y) * self.total(dy))}
        return {"x": fp.round(y * (dy - self.total(fp.round(dy * y))))}


class GLU(Activated[ops.GLU]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.f, self.packed = self.function(self.op.function), "other" not in inputs
        self.order = -1 if self.op.packed == "gate_last" else 1
        if self.packed:
            self.z, self.other = np.split(inputs["x"], 2, axis=-1)[:: self.order]
        else:
            self.z, self.other = inputs["x"], inputs["other"]
        self.gate = self.f.value(self.z)
        return {"y": self.fp.round(self.gate * self.other)}

    def backward(self, upstream: Tensors) -> Tensors:
        fp, dy = self.fp, upstream["y"]
        dz = fp.round(fp.round(dy * self.other) * self.f.slope(self.z, self.gate))
        dother = fp.round(dy * self.gate)
        if self.packed:
            return {"x": np.concatenate([dz, dother][:: self.order], axis=-1)}
        return {"x": dz, "other": dother}
