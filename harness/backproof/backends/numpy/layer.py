"""What the NumPy backend's layers have in common."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Generic

from msgspec.structs import force_setattr

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.interface.op_backend import Layer
from backproof.model.spec import Node
from backproof.ops.declaration import O
from backproof.tensors.arrays import Gradient, SparseRows, Tensors, is_integer


class NumpyLayer(Layer, Generic[O]):
    """Computes `op` in the working precision of `fp`."""

    def __init__(self, node: Node, op: O, fp: Arithmetic) -> None:
        super().__init__(node, fp.dtype)
        self.op, self.fp = op, fp


def altered(op: O, **options: object) -> O:
    """A copy with other options. They are not validated, since they need not be a case's."""
    op = copy(op)
    for name, value in options.items():
        force_setattr(op, name, value)
    return op


class Stored(Layer):
    """Loads a layer's arrays into its working precision, and stores its results."""

    def __init__(self, layer: NumpyLayer[Any]) -> None:
        super().__init__(layer.node, layer.dtype)
        self.layer, self.fp = layer, layer.fp

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        outputs = self.layer.forward(self._load(inputs), self._load(weights), training)
        return {name: self.fp.store(value) for name, value in outputs.items()}

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        return {k: self._store(v) for k, v in self.layer.backward(self._load(upstream)).items()}

    def _load(self, tensors: Tensors) -> Tensors:
        return {k: v if is_integer(v) else self.fp.load(v) for k, v in tensors.items()}

    def _store(self, gradient: Gradient) -> Gradient:
        if isinstance(gradient, SparseRows):
            return gradient._replace(values=self.fp.store(gradient.values))
        return self.fp.store(gradient)
