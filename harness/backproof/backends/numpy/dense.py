"""The fully connected layers, and the bias and activation that other linear layers share."""

import numpy as np

from backproof.backends.numpy.activations import activation
from backproof.backends.numpy.layer import NumpyLayer
from backproof.tensors.arrays import Array, Tensors


class Affine(NumpyLayer):
    """y = activation(product(x) + bias), computed with the channels last."""

    def product(self, x: Array, weights: Tensors) -> Array:
        raise NotImplementedError

    def product_back(self, dz: Array) -> Tensors:
        """The gradients of `x` and of the weights that `product` used."""
        raise NotImplementedError

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.f = activation(self.options["activation"], self.m)
        self.channels = 1 if self.options.get("channels_first") else -1
        x = np.moveaxis(inputs["x"], self.channels, -1)
        self.z = self.m.round(self.product(x, weights) + weights.get("bias", 0))
        self.y = self.f.value(self.z)
        return {"y": np.moveaxis(self.y, -1, self.channels)}

    def backward(self, upstream: Tensors) -> Tensors:
        dy = np.moveaxis(upstream["y"], self.channels, -1)
        dz = self.m.round(dy * self.f.slope(self.z, self.y))
        grads = self.product_back(dz)
        if self.options.get("bias"):
            grads["bias"] = self.m.sum(rows(dz))
        return grads | {"x": np.moveaxis(grads["x"], -1, self.channels)}


def rows(x: Array) -> Array:
    """Merge all axes but the last."""
    return x.reshape(-1, x.shape[-1])


class Dense(Affine):
    def product(self, x: Array, weights: Tensors) -> Array:
        self.x, self.kernel = x, weights["kernel"]
        return self.m.matmul(x, self.kernel)

    def product_back(self, dz: Array) -> Tensors:
        m = self.m
        return {"x": m.matmul(dz, self.kernel.T), "kernel": m.matmul(rows(self.x).T, rows(dz))}


class WeightNormDense(Dense):
    def product(self, x: Array, weights: Tensors) -> Array:
        direction, self.gain = weights["direction"], weights["gain"]
        self.norm = self.m.round(np.sqrt(self.m.sum(direction * direction)))
        self.unit = self.m.round(direction / self.norm)
        return super().product(x, {"kernel": self.m.round(self.gain * self.unit)})

    def product_back(self, dz: Array) -> Tensors:
        grads = super().product_back(dz)
        dkernel = grads.pop("kernel")
        dgain = self.m.sum(dkernel * self.unit)
        # Only the part of dkernel across the direction changes the unit vector.
        ddirection = self.gain / self.norm * (dkernel - dgain * self.unit)
        return grads | {"direction": ddirection, "gain": dgain}
