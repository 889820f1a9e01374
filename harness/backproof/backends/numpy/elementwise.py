"""Arithmetic, products, reductions and views."""

import math
from collections.abc import Callable

import numpy as np

from backproof.backends.numpy.activations import Activation
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import elementwise, views
from backproof.tensors.arrays import Array, Shape, Tensors


class Unary(NumpyLayer[elementwise.Unary]):
    def function(self) -> Activation:
        fp, p = self.fp, self.op.exponent
        at_zero = self.op.slope_at_zero == "right"
        return {
            "negate": Activation(np.negative, lambda x, y: -np.ones_like(x)),
            "abs": Activation(np.abs, lambda x, y: np.where(x == 0, at_zero, fp.sign(x))),
            "reciprocal": Activation(lambda x: fp.round(1 / x), lambda x, y: -y * y),
            "sqrt": Activation(lambda x: fp.round(np.sqrt(x)), lambda x, y: 1 / (2 * y)),
            "rsqrt": Activation(fp.rsqrt, lambda x, y: -(y**3) / 2),
            "power": Activation(lambda x: fp.round(x**p), lambda x, y: p * fp.round(x ** (p - 1))),
            "exp": Activation(fp.exp, lambda x, y: y),
            "log": Activation(fp.log, lambda x, y: 1 / x),
            "sin": Activation(fp.sin, lambda x, y: fp.cos(x)),
            "cos": Activation(fp.cos, lambda x, y: -fp.sin(x)),
            "tan": Activation(lambda x: fp.round(fp.sin(x) / fp.cos(x)), lambda x, y: 1 + y * y),
        }[self.op.function]

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.f, self.x = self.function(), inputs["x"]
        self.y = self.f.value(self.x)
        return {"y": self.y}

    def backward(self, upstream: Tensors) -> Tensors:
        if self.op.function == "abs" and not self.op.slope_at_zero:
            self.fp.unspecified(self.x)
        return {"x": self.fp.round(upstream["y"] * self.f.slope(self.x, self.y))}


def grouped(x: Array, over: tuple[int, ...]) -> Array:
    """Merge the axes `over` into one, which comes last."""
    kept = [size for axis, size in enumerate(x.shape) if axis not in over]
    last = np.moveaxis(x, over, range(len(kept), x.ndim))
    return last.reshape(*kept, math.prod(x.shape[axis] for axis in over))


def unbroadcast(fp: Arithmetic, gradient: Array, shape: Shape) -> Array:
    """Sum a gradient over the axes along which its tensor, of this shape, was repeated."""
    aligned = (1,) * (gradient.ndim - len(shape)) + shape
    over = tuple(axis for axis, size in enumerate(aligned) if size == 1)
    return np.reshape(fp.sum(grouped(gradient, over), -1), shape)


class Binary(NumpyLayer[elementwise.Binary]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.a, self.b = inputs["x"], inputs["other"]
        functions: dict[str, Callable[[Array, Array], Array]] = {
            "add": np.add,
            "subtract": np.subtract,
            "multiply": np.multiply,
            "divide": np.divide,
            "power": np.power,
        }
        self.y = self.fp.round(np.asarray(functions[self.op.function](self.a, self.b)))
        return {"y": self.y}

    def partials(self, dy: Array) -> tuple[Array, Array]:
        """The gradients of the two inputs as they were broadcast."""
        fp, a, b, y = self.fp, self.a, self.b, self.y
        match self.op.function:
            case "add":
                return dy, dy
            case "subtract":
                return dy, -dy
            case "multiply":
                return dy * b, dy * a
            case "divide":
                return dy / b, -dy * fp.round(y / b)
            case "power":
                return dy * b * fp.round(a ** fp.round(b - 1)), dy * y * self.log_of_base()

    def log_of_base(self) -> Array:
        """As a base goes to 0, so does `base^exponent * log(base)`."""
        return self.fp.log(np.where(self.a == 0, 1, self.a))

    def backward(self, upstream: Tensors) -> Tensors:
        fp, (da, db) = self.fp, self.partials(upstream["y"])
        return {
            "x": unbroadcast(fp, fp.round(da), self.a.shape),
            "other": unbroadcast(fp, fp.round(db), self.b.shape),
        }


class Matmul(NumpyLayer[elementwise.Matmul]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.a, self.b = inputs["x"], inputs["other"]
        return {"y": self.fp.matmul(self.a, self.b)}

    def backward(self, upstream: Tensors) -> Tensors:
        fp, a, b, dy = self.fp, self.a, self.b, upstream["y"]
        return {
            "x": unbroadcast(fp, fp.matmul(dy, b.swapaxes(-1, -2)), a.shape),
            "other": unbroadcast(fp, fp.matmul(a.swapaxes(-1, -2), dy), b.shape),
        }


class Reduce(NumpyLayer[elementwise.Reduce]):
    """Each reduction is a weighted sum, and its weights are its derivative."""

    def shares(self, terms: Array) -> Array:
        if self.op.function == "sum":
            return np.ones_like(terms)
        if self.op.function == "mean":
            return np.asarray(np.ones_like(terms) / terms.shape[-1])
        ranked = self.fp.compared(terms)
        largest = ranked == ranked.max(-1, keepdims=True)
        if self.op.ties == "first":
            largest &= largest.cumsum(-1) == 1
        return np.asarray(largest / self.count(largest), terms.dtype)

    def count(self, largest: Array) -> Array:
        return np.asarray(largest.sum(-1, keepdims=True))

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        x = inputs["x"]
        self.shape, self.over = x.shape, self.op.over(x.ndim)
        terms = grouped(x, self.over)
        self.weights = self.shares(terms)
        if self.op.function == "max":
            y = terms.max(-1)
        else:
            y = self.fp.sum(self.fp.round(terms * self.weights), -1)
        return {"y": np.expand_dims(y, self.over) if self.op.keepdims else np.asarray(y)}

    def backward(self, upstream: Tensors) -> Tensors:
        kept = self.weights.shape[:-1]
        dterms = self.fp.round(upstream["y"].reshape(*kept, 1) * self.weights)
        last = dterms.reshape(*kept, *(self.shape[axis] for axis in self.over))
        return {"x": np.moveaxis(last, range(len(kept), last.ndim), self.over)}


class Slice(NumpyLayer[views.Slice]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.x = inputs["x"]
        self.index = self.op.index(self.x.ndim)
        return {"y": self.x[self.index]}

    def backward(self, upstream: Tensors) -> Tensors:
        dx = np.zeros_like(self.x)
        dx[self.index] = upstream["y"]
        return {"x": dx}


class Transpose(NumpyLayer[views.Transpose]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return {"y": inputs["x"].transpose(self.op.permutation)}

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": upstream["y"].transpose(np.argsort(self.op.permutation))}
