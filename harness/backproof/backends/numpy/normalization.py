"""Layer, RMS, group and batch normalisation."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import normalization
from backproof.tensors.arrays import Array, Shape, Tensors

N = TypeVar("N", bound=normalization.Norm)


class View(NamedTuple):
    """The shape in which an op reads `x`, and what it does along each axis."""

    shape: Shape
    statistics: tuple[int, ...]
    """The axes over which the mean and the variance are taken."""
    weights: tuple[int, ...]
    """The axes that the weights have."""


class Norm(NumpyLayer[N]):
    """x_hat = (x - mean) * rstd, and y = x_hat * scale + bias."""

    def view_of(self, shape: Shape) -> View:
        raise NotImplementedError

    def sum(self, x: Array, axes: tuple[int, ...]) -> Array:
        """Keeps the summed axes, with the size 1."""
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        terms = np.moveaxis(x, axes, range(-len(axes), 0))
        count = math.prod(x.shape[axis] for axis in axes)
        # NumPy sums pairwise only along a contiguous axis.
        return self.fp.sum(np.ascontiguousarray(terms.reshape(*kept, count)), -1)

    def mean(self, x: Array) -> Array:
        # Dividing first keeps a long sum within float16's range.
        return self.sum(x / self.n, self.view.statistics)

    def mean_square(self, x: Array) -> Array:
        """The squares are not stored: in float16 that of 256 would overflow."""
        return self.mean(x**2)

    def spread(self, weight: Array) -> Array:
        """Give a weight the axes of the view."""
        shape, _, own = self.view
        return weight.reshape([size if axis in own else 1 for axis, size in enumerate(shape)])

    def statistics(self, x: Array) -> tuple[Array, Array]:
        mean = self.mean(x)
        return mean, self.mean_square(self.fp.round(x - mean))

    def reciprocal_deviation(self, variance: Array) -> Array:
        return self.fp.rsqrt(self.fp.round(variance + self.op.epsilon))

    def multiplier(self, scale: Array) -> Array:
        return scale

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp, x = self.fp, inputs["x"]
        self.view, self.weights = self.view_of(x.shape), weights
        self.n = math.prod(self.view.shape[axis] for axis in self.view.statistics)
        self.x = x.reshape(self.view.shape)
        self.mu, self.variance = self.statistics(self.x)
        self.rstd = self.reciprocal_deviation(self.variance)
        y = self.x_hat = fp.round(fp.round(self.x - self.mu) * self.rstd)
        if "scale" in weights:
            self.scale = self.multiplier(self.spread(weights["scale"]))
            y = fp.round(y * self.scale)
        if "bias" in weights:
            y = fp.round(y + self.spread(weights["bias"]))
        return {"y": y.reshape(x.shape)}

    def through_mean(self, dx_hat: Array) -> Array | float:
        return self.mean(dx_hat)

    def through_variance(self, dx_hat: Array) -> Array | float:
        return self.fp.round(self.x_hat * self.mean(self.fp.round(dx_hat * self.x_hat)))

    def weight_gradient(self, name: str, terms: Array) -> Array:
        shared = tuple(axis for axis in range(terms.ndim) if axis not in self.view.weights)
        return self.sum(terms, shared).reshape(self.weights[name].shape)

    def backward(self, upstream: Tensors) -> Tensors:
        fp, grads = self.fp, {}
        dx_hat = dy = upstream["y"].reshape(self.view.shape)
        if "bias" in self.weights:
            grads["bias"] = self.weight_gradient("bias", dy)
        if "scale" in self.weights:
            grads["scale"] = self.weight_gradient("scale", fp.round(dy * self.x_hat))
            dx_hat = fp.round(dy * self.scale)
        dx = self.rstd * fp.round(
            dx_hat - self.through_mean(dx_hat) - self.through_variance(dx_hat)
        )
        return grads | {"x": fp.round(dx).reshape(upstream["y"].shape)}


S = TypeVar("S", bound=normalization.SampleNorm)


class SampleNorm(Norm[S]):
    def multiplier(self, scale: Array) -> Array:
        return self.fp.round(1 + scale) if self.op.zero_centered_scale else scale


class LayerNorm(SampleNorm[normalization.LayerNorm]):
    def view_of(self, shape: Shape) -> View:
        axes = self.op.normalized_axes(len(shape))
        return View(shape, statistics=axes, weights=axes)


class RMSNorm(LayerNorm):
    def statistics(self, x: Array) -> tuple[Array, Array]:
        return np.zeros((), x.dtype), self.mean_square(x)

    def through_mean(self, dx_hat: Array) -> Array | float:
        return 0.0


class GroupNorm(SampleNorm[normalization.GroupNorm]):
    def view_of(self, shape: Shape) -> View:
        batch, groups = shape[0], self.op.groups
        if self.op.channels_first:
            grouped = (batch, groups, shape[1] // groups, math.prod(shape[2:]))
            return View(grouped, statistics=(2, 3), weights=(1, 2))
        grouped = (batch, math.prod(shape[1:-1]), groups, shape[-1] // groups)
        return View(grouped, statistics=(1, 3), weights=(2, 3))


class BatchNorm(Norm[normalization.BatchNorm]):
    def view_of(self, shape: Shape) -> View:
        channels = 1 if self.op.channels_first else len(shape) - 1
        others = tuple(axis for axis in range(len(shape)) if axis != channels)
        return View(shape, statistics=others, weights=(channels,))

    def statistics(self, x: Array) -> tuple[Array, Array]:
        if self.of_batch:
            return super().statistics(x)
        return self.spread(self.running_mean), self.spread(self.running_variance)

    def averaged(self, running: Array, batch: Array) -> Array:
        decay = self.op.decay
        return self.fp.add_decayed(decay, running, (1 - decay) * batch.ravel())

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        mean = self.running_mean = inputs["running_mean"]
        variance = self.running_variance = inputs["running_variance"]
        self.of_batch = training and not self.op.use_running_stats
        y = super().forward(inputs, weights, training)
        if self.of_batch:
            correction = self.n / max(self.n - 1, 1) if self.op.unbiased else 1
            mean = self.averaged(mean, self.mu)
            variance = self.averaged(variance, self.variance * correction)
        return y | {"next_mean": mean, "next_variance": variance}

    def through_mean(self, dx_hat: Array) -> Array | float:
        return super().through_mean(dx_hat) if self.of_batch else 0.0

    def through_variance(self, dx_hat: Array) -> Array | float:
        return super().through_variance(dx_hat) if self.of_batch else 0.0
