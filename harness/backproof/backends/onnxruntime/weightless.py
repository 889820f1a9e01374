"""The ops without weights."""

import numpy as np

from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer
from backproof.ops import weightless
from backproof.tensors.arrays import Tensors


class Dropout(OnnxLayer[weightless.Dropout]):
    """In training, the `Dropout` op would draw its own mask."""

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        if not training:
            return {"y": graph.add("Dropout", "x", np.array(self.op.rate, self.dtype))}
        keep = np.array(1 - self.op.rate, self.dtype)
        return {"y": graph.add("Div", graph.add("Mul", "x", "mask"), keep)}


class Add(OnnxLayer[weightless.Add]):
    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        return {"y": graph.add("Add", "x", "other")}


class Concat(OnnxLayer[weightless.Concat]):
    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        return {"y": graph.add("Concat", "x", "other", axis=-1)}


class Reshape(OnnxLayer[weightless.Reshape]):
    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        return {"y": graph.reshape("x", self.op.shape)}
