"""What the NumPy backend's layers have in common."""

from collections.abc import Mapping

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.interface.op_backend import Layer
from backproof.model.spec import Node
from backproof.tensors.arrays import Gradient, SparseRows, Tensors, is_integer


class NumpyLayer(Layer):
    """A layer that computes in the working precision of `m`."""

    def __init__(self, node: Node, m: Arithmetic) -> None:
        super().__init__(node, m.dtype)
        self.options = node.options
        self.m = m


class Stored(Layer):
    """Loads a layer's arrays into its working precision, and stores its results."""

    def __init__(self, layer: NumpyLayer) -> None:
        super().__init__(layer.node, layer.dtype)
        self.layer = layer
        self.m = layer.m

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        outputs = self.layer.forward(self._load(inputs), self._load(weights), training)
        return {name: self.m.store(value) for name, value in outputs.items()}

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        return {k: self._store(v) for k, v in self.layer.backward(self._load(upstream)).items()}

    def _load(self, tensors: Tensors) -> Tensors:
        return {k: v if is_integer(v) else self.m.load(v) for k, v in tensors.items()}

    def _store(self, gradient: Gradient) -> Gradient:
        if isinstance(gradient, SparseRows):
            return gradient._replace(values=self.m.store(gradient.values))
        return self.m.store(gradient)
