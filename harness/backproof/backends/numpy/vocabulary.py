"""The embedding and the hierarchical sigmoid, whose weight gradients are rows."""

from collections.abc import Mapping

import numpy as np

from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import vocabulary
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors


class Embedding(NumpyLayer[vocabulary.Embedding]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.indices, self.shape = inputs["indices"], weights["table"].shape
        self.padding = self.indices == self.op.padding_index
        y = weights["table"][self.indices]
        if self.op.padding_output == "zeros":
            y[self.padding] = 0
        return {"y": y}

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        dtable = SparseRows(self.indices[~self.padding], upstream["y"][~self.padding], self.shape)
        return {"table": dtable if self.op.sparse else self.fp.add_rows(dtable)}


class HSigmoid(NumpyLayer[vocabulary.HSigmoid]):
    """Arrays are [batch, depth], and `used` says which places are on a sample's path."""

    def paths(self, inputs: Tensors) -> tuple[Array, Array]:
        """The nodes, with -1 past the end, and the bits."""
        if self.op.tree == "custom":
            return inputs["path"], inputs["codes"]
        classes = self.op.classes
        leaves = inputs["target"][:, None] + classes
        levels = np.arange((classes - 1).bit_length())
        return (leaves >> (levels + 1)) - 1, (leaves >> levels) & 1

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.x, self.kernel = inputs["x"], weights["kernel"]
        self.nodes, bits = self.paths(inputs)
        self.bits = bits.astype(self.x.dtype)
        self.used = np.logical_and.accumulate(self.nodes >= 0, axis=1)
        z = self.fp.matmul(self.kernel[self.nodes], self.x[:, :, None])[:, :, 0]
        self.z = self.fp.round(z + weights["bias"][self.nodes]) if self.op.bias else z
        return {"y": self.loss(self.z)}

    def loss(self, z: Array) -> Array:
        terms = self.fp.round(np.logaddexp(0, z)) - self.bits * z
        return self.fp.sum(terms * self.used, 1)[:, None]

    def logit_gradients(self, dy: Array) -> Array:
        return self.fp.round((self.fp.sigmoid(self.z) - self.bits) * dy * self.used)

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        dz, nodes = self.logit_gradients(upstream["y"]), self.nodes[self.used]
        drows = dz[:, :, None] * self.x[:, None]
        dkernel = SparseRows(nodes, drows[self.used], self.kernel.shape)
        grads: dict[str, Gradient] = {
            "x": self.fp.matmul(dz[:, None], self.kernel[self.nodes])[:, 0],
            "kernel": dkernel if self.op.sparse else self.fp.add_rows(dkernel),
        }
        if self.op.bias:
            grads["bias"] = self.fp.add_rows(
                SparseRows(nodes, dz[self.used], self.kernel.shape[:1])
            )
        return grads
