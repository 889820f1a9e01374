"""The fully connected layers, and the bias and activation that other linear layers share."""

import math
from typing import TypeVar

import numpy as np

from backproof.backends.numpy.activations import Activated
from backproof.ops import convolution, dense
from backproof.tensors.arrays import Array, Tensors

A = TypeVar("A", bound=dense.Dense | convolution.Window | convolution.RowConv)


class Affine(Activated[A]):
    """y = activation(product(x) + bias), computed with the channels last."""

    def product(self, x: Array, weights: Tensors) -> Array:
        raise NotImplementedError

    def product_back(self, dz: Array) -> Tensors:
        """The gradients of `x` and of the weights that `product` used."""
        raise NotImplementedError

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.f, self.weights = self.function(self.op.activation), weights
        self.channels = 1 if self.op.axes("x")[1] == "channels" else -1
        x = np.moveaxis(inputs["x"], self.channels, -1)
        self.z = self.fp.round(self.product(x, weights) + weights.get("bias", 0))
        self.y = self.f.value(self.z)
        return {"y": np.moveaxis(self.y, -1, self.channels)}

    def backward(self, upstream: Tensors) -> Tensors:
        dy = np.moveaxis(upstream["y"], self.channels, -1)
        dz = self.fp.round(dy * self.f.slope(self.z, self.y))
        grads = self.product_back(dz)
        if "bias" in self.weights:
            grads["bias"] = self.fp.sum(rows(dz))
        return grads | {"x": np.moveaxis(grads["x"], -1, self.channels)}


def rows(x: Array) -> Array:
    """Merge all axes but the last."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


class Dense(Affine[dense.Dense]):
    def product(self, x: Array, weights: Tensors) -> Array:
        self.x, self.kernel = x, weights["kernel"]
        return self.fp.matmul(x, self.kernel)

    def product_back(self, dz: Array) -> Tensors:
        fp = self.fp
        return {"x": fp.matmul(dz, self.kernel.T), "kernel": fp.matmul(rows(self.x).T, rows(dz))}


class WeightNormDense(Dense):
    def product(self, x: Array, weights: Tensors) -> Array:
        direction, self.gain = weights["direction"], weights["gain"]
        self.norm = self.fp.round(np.sqrt(self.fp.sum(direction * direction)))
        self.unit = self.fp.round(direction / self.norm)
        return super().product(x, {"kernel": self.fp.round(self.gain * self.unit)})

    def product_back(self, dz: Array) -> Tensors:
        grads = super().product_back(dz)
        dkernel = grads.pop("kernel")
        dgain = self.fp.sum(dkernel * self.unit)
        # Only the part of dkernel across the direction changes the unit vector.
        ddirection = self.gain / self.norm * (dkernel - dgain * self.unit)
        return grads | {"direction": ddirection, "gain": dgain}
