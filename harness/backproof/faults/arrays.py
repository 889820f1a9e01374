"""Bugs that lie in how an array is held, not in the mathematics."""

from collections.abc import Mapping

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import Stored
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend
from backproof.interface.op_backend import Layer, Loss
from backproof.model.case import Case, has_empty_tensors
from backproof.model.spec import Node
from backproof.tensors.arrays import Array, Gradient, Tensors
from backproof.tensors.names import role_of


class ReadAsContiguous(Stored):
    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        return super().backward({name: _without_strides(dy) for name, dy in upstream.items()})


def _without_strides(dy: Array) -> Array:
    """What a kernel reads from a broadcast array's address on."""
    broadcast = dy.size and 0 in dy.strides and isinstance(dy.base, np.ndarray)
    if not broadcast or dy.base.nbytes != dy.nbytes:  # type: ignore[union-attr]
        return dy
    return np.asarray(dy.base).view(dy.dtype).reshape(dy.shape)


class SkippedIfEmpty(Stored):
    earlier: Mapping[str, Gradient] = {}

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        found = dict(super().backward(upstream))
        if not any(dy.size for dy in upstream.values()):
            found |= {k: v for k, v in self.earlier.items() if k not in self.layer.op.inputs}
        self.earlier = found
        return found


def _storing(kind: type[Stored]) -> type[FaultyBackend]:
    class Storing(FaultyBackend):
        def make_layer(self, node: Node, dtype: str) -> Layer:
            right = super().make_layer(node, dtype)
            assert isinstance(right, Stored)
            return kind(right.layer)

    return Storing


class RowsInMemoryOrder(FaultyBackend):
    def make_loss(self, kind: str, dtype: str) -> Loss:
        right = super().make_loss(kind, dtype)

        def loss(y: Array, label: Array) -> tuple[Array, Array]:
            dense_rows = y.strides[-1] == y.itemsize
            return right(y.ravel("K").reshape(y.shape) if dense_rows else y, label)

        return loss


class Uncopied(Arithmetic):
    def store(self, x: Array) -> Array:
        return np.asarray(x, self.storage)


class LossInPlace(FaultyBackend):
    arithmetic = Uncopied

    def make_loss(self, kind: str, dtype: str) -> Loss:
        right = super().make_loss(kind, dtype)

        def loss(y: Array, label: Array) -> tuple[Array, Array]:
            value, y[...] = right(y, label)
            return value, y

        return loss


def _broadcasts_upstream(case: Case) -> bool:
    return any(role_of(k) == "upstream" and v == "broadcast" for k, v in case.strides.items())


def _hands_a_view_to_the_loss(case: Case) -> bool:
    return bool(case.loss) and (case.shared or f"{case.nodes[-1].name}/output/y" in case.strides)


FAULTS = (
    Fault(
        id="broadcast-upstream-read-as-contiguous",
        explanation="An upstream gradient with a stride of 0 is read as if it were contiguous.",
        hint="The gradient of a sum is one number, expanded. Index by its strides, or copy it.",
        source="https://github.com/pytorch/pytorch/issues/180201 and "
        "https://github.com/ROCm/TransformerEngine/pull/623",
        applies=_broadcasts_upstream,
        backend=_storing(ReadAsContiguous),
    ),
    Fault(
        id="empty-input-keeps-old-gradients",
        explanation="With an empty input, the weights keep the gradients of the step before.",
        hint="A sum over nothing is zero: write the weights' gradients before returning early.",
        applies=lambda case: bool(case.nodes) and has_empty_tensors(case),
        backend=_storing(SkippedIfEmpty),
    ),
    Fault(
        id="loss-reads-rows-in-memory-order",
        explanation="The loss takes the rows of a permuted y in the order of their storage.",
        hint="A last stride of 1 does not make a tensor contiguous. Check every stride.",
        applies=_hands_a_view_to_the_loss,
        backend=RowsInMemoryOrder,
    ),
    Fault(
        id="loss-overwrites-saved-output",
        explanation="The loss stores its gradient over y, which the layer before it has saved.",
        hint="Give the gradient a buffer of its own, unless nothing else holds y.",
        applies=lambda case: bool(case.loss) and case.shared,
        backend=LossInPlace,
        # In 16 bits, the NumPy backend saves a float32 copy.
        dtypes=("float32", "float64"),
    ),
)
