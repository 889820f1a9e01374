"""Bugs in resizing."""

from collections.abc import Mapping

import numpy as np

from backproof.backends.numpy.resize import Resize
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend, injecting, misreading
from backproof.interface.op_backend import Layer
from backproof.model.case import Case
from backproof.model.spec import Node
from backproof.ops import resize
from backproof.tensors.arrays import Array, Gradient, Tensors, dense
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import select


class HalfPositions(Resize):
    def positions(self, n: int, m: int) -> Array:
        return self.fp.round(super().positions(n, m)).clip(max=n - 1)


class ZeroPastEdges(Resize):
    def taps(self, n: int, m: int) -> tuple[Array, Array]:
        sources, shares = super().taps(n, m)
        wanted = np.floor(self.positions(n, m)) + np.array([[0], [1]])
        return sources, shares * (sources == wanted)


def _is_nearest(node: Node) -> bool:
    return node.op == "resize" and node.options["mode"] == "nearest"


class Replacing(Layer):
    """`replaced` has the gradient of each output that a nearest resize has written over."""

    def __init__(self, layer: Layer, replaced: Tensors) -> None:
        super().__init__(layer.node, layer.dtype)
        self.layer, self.replaced = layer, replaced

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.replaced.clear()
        return self.layer.forward(inputs, weights, training)

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        found = self.layer.backward(upstream | select(self.replaced, self.node.name, "output"))
        for port, source in self.node.sources.items():
            if _is_nearest(self.node):
                self.replaced[source] = dense(found[port])
            elif source in self.replaced and port in found:
                self.replaced[source] = self.replaced[source] + dense(found[port])
        return found


class ReplacingBackend(FaultyBackend):
    def __init__(self) -> None:
        self.replaced: Tensors = {}

    def make_layer(self, node: Node, dtype: str) -> Layer:
        return Replacing(super().make_layer(node, dtype), self.replaced)


def _resizes_an_output(case: Case) -> bool:
    inner = any(_is_nearest(node) and node.sources for node in case.nodes)
    return inner and any(step.differentiates for step in case.steps)


FAULTS = (
    Fault(
        id="resize-nearest-replaces-gradient",
        explanation="The backward pass of nearest upsampling writes over the gradient that its "
        "input already has from other readers.",
        hint="Add to the input's gradient. A skip connection gives it a second reader.",
        source="https://github.com/huggingface/candle/pull/3507",
        applies=_resizes_an_output,
        backend=ReplacingBackend,
    ),
    Fault(
        id="resize-without-half-pixel",
        explanation="Output i is read at i * n / m, which shifts the image towards its end.",
        hint="Map the centres: p = (i + 0.5) * n / m - 0.5. In PyTorch, that is nearest-exact.",
        source="The convention of PyTorch's nearest mode and of TensorFlow 1",
        **misreading(
            resize.Resize, lambda op: op.coordinates == "half_pixel", {"coordinates": "asymmetric"}
        ),
    ),
    Fault(
        id="resize-align-corners-ignored",
        explanation="The pixels' centres are mapped, so the corners do not coincide.",
        hint="With align_corners, output i lies at i * (n - 1) / (m - 1).",
        **misreading(
            resize.Resize,
            lambda op: op.coordinates == "align_corners",
            {"coordinates": "half_pixel"},
        ),
    ),
    Fault(
        id="resize-reads-zeros-past-edges",
        explanation="The outermost outputs are mixed with zeros from outside the input.",
        hint="Clamp both neighbours to the range from 0 to n - 1.",
        **injecting(ZeroPastEdges, resize.Resize, lambda op: op.mode == "linear"),
    ),
)
LARGE_FAULTS = (
    Fault(
        id="resize-positions-in-16-bits",
        explanation="Positions are computed in 16 bits, which lose the fraction of a far one.",
        hint="Compute positions in float32, whatever the dtype of the data.",
        **injecting(HalfPositions, resize.Resize, lambda op: op.mode == "linear"),
        dtypes=HALF,
    ),
)
