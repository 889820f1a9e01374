"""How the ranks divide a transformer's other layers: by rows, by elements or by heads."""

from typing import Any

from backproof.backends.numpy.cross_entropy import CrossEntropy
from backproof.backends.numpy.layer import NumpyLayer, altered
from backproof.backends.numpy.mesh import Rank
from backproof.backends.numpy.sharding import Partitioned
from backproof.ops import activations, attention, cross_entropy, normalization, rope
from backproof.tensors.arrays import Tensors


def _letters(ndim: int) -> str:
    return "".join(chr(ord("A") + axis) for axis in range(ndim))


class ParallelNorm(Partitioned):
    """Each rank has whole rows, and a part of the sums that are the weights' gradients."""

    op: normalization.LayerNorm

    def letters(self, inputs: Tensors) -> dict[str, str]:
        whole = self.op.normalized_axes(inputs["x"].ndim)
        axes = enumerate(_letters(inputs["x"].ndim))
        return dict.fromkeys("xy", "".join("." if n in whole else letter for n, letter in axes))


class ParallelElements(Partitioned):
    """Any axis can be divided, but for one that packs a gate beside its other factor."""

    def letters(self, inputs: Tensors) -> dict[str, str]:
        packed = isinstance(self.op, activations.GLU) and self.op.packed is not None
        return dict.fromkeys(("x", "other", "y"), _letters(inputs["x"].ndim - packed))


class ParallelHeads(Partitioned):
    """Each rank has whole sequences and whole heads, with the heads of the keys that they read."""

    op: attention.Attention | rope.Rope

    def letters(self, inputs: Tensors) -> dict[str, str]:
        named = dict.fromkeys(("x", "query", "key", "value", "y"), "b.h")
        named |= dict.fromkeys(("positions", "lengths", "boundaries"), "b")
        # A mask, a bias or sinks are not divided, so every rank then computes everything.
        return named if inputs.keys() <= named.keys() else {}

    def head_counts(self) -> dict[str, int]:
        counts = {name: getattr(self.op, name, None) for name in ("heads", "kv_heads")}
        return {name: count for name, count in counts.items() if count}

    def shares(self) -> int:
        return self.mesh.sizes[self.axes["h"]] if "h" in self.axes else 1

    def assign(self, weights: Tensors) -> None:
        super().assign(weights)
        if any(count % self.shares() for count in self.head_counts().values()):
            del self.axes["h"]

    def local_layer(self, rank: Rank) -> NumpyLayer[Any]:
        counts = {name: count // self.shares() for name, count in self.head_counts().items()}
        return self.kind(self.node, altered(self.op, **counts), self.fp)


class ParallelCrossEntropy(Partitioned):
    """Each rank sums its rows' terms. A mean's denominator is all-reduced too."""

    op: cross_entropy.CrossEntropy

    def letters(self, inputs: Tensors) -> dict[str, str]:
        rows = _letters(inputs["target"].ndim)
        return {"x": rows, "target": rows, "y": rows if self.op.reduction == "none" else ""}

    def local_layer(self, rank: Rank) -> NumpyLayer[Any]:
        op = altered(self.op, reduction="sum") if self.op.reduction == "mean" else self.op
        return self.kind(self.node, op, self.fp)

    def mean_denominator(self) -> float:
        layers = (layer for _, layer in self.locals if isinstance(layer, CrossEntropy))
        return sum(float(layer.mean_denominator()) for layer in layers)

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        total = super().forward(inputs, weights, training)["y"]
        self.denominator = (self.mean_denominator() or 1) if self.op.reduction == "mean" else 1
        return {"y": total / self.denominator}

    def backward(self, upstream: Tensors) -> Tensors:
        return super().backward({"y": upstream["y"] / self.denominator})
