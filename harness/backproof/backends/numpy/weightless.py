"""The small ops without weights."""

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import weightless
from backproof.tensors.arrays import Array, Tensors


class Dropout(NumpyLayer[weightless.Dropout]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.keep: Array | float = inputs["mask"] / (1 - self.op.rate) if training else 1.0
        return {"y": inputs["x"] * self.keep}

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": upstream["y"] * self.keep}


class PositionalEncoding(NumpyLayer[weightless.PositionalEncoding]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        x = inputs["x"]
        t, d = (np.arange(size, dtype=x.dtype) for size in x.shape[1:])
        angles = t[:, None] / self.op.base ** ((d - d % 2) / len(d))
        return {"y": x + self.fp.round(np.where(d % 2, np.cos(angles), np.sin(angles)))}

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": upstream["y"]}


class Add(NumpyLayer[weightless.Add]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return {"y": inputs["x"] + inputs["other"]}

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": upstream["y"], "other": upstream["y"]}


class Concat(NumpyLayer[weightless.Concat]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.edge = inputs["x"].shape[-1]
        return {"y": np.concatenate([inputs["x"], inputs["other"]], axis=-1)}

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": upstream["y"][..., : self.edge], "other": upstream["y"][..., self.edge :]}


class Reshape(NumpyLayer[weightless.Reshape]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.shape = inputs["x"].shape
        return {"y": inputs["x"].reshape(self.op.shape)}

    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": upstream["y"].reshape(self.shape)}
