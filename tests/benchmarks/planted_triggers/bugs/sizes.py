"""Bugs that need a size at some remainder, or beyond a tile."""

import math

import numpy as np

from backproof.backends.numpy import (
    attention,
    convolution,
    dense,
    elementwise,
    normalization,
    optimizers,
    vocabulary,
    weightless,
)
from backproof.generate.drawing import Draw

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


@planted(
    "dense",
    batch="a",
    trigger=lambda use: use.rows and use.rows % 32 == 0,
    witness=passes("dense", {"x": (32, 1), "dy": CLEAR}, units=1, bias=False),
)
class FullLastTile(dense.Dense):
    """If the rows are a multiple of 32, the kernel's gradient lacks the last tile of 32."""

    def product_back(self, dz):
        kernel = self.fp.matmul(dense.rows(self.x)[:-32].T, dense.rows(dz)[:-32])
        return super().product_back(dz) | {"kernel": kernel}


@planted(
    "layer_norm",
    batch="a",
    trigger=lambda use: use.op.axis == (-1,) and 128 < use.shapes["x"][-1] < 256,
    witness=passes("layer_norm", {"x": Draw((129,), kind="positive")}, scale=False, bias=False),
)
class UnmaskedLanes(normalization.LayerNorm):
    """With 129 to 255 features on the last axis, the idle lanes of 256 add to the variance."""

    def statistics(self, x):
        mean, variance = super().statistics(x)
        return mean, variance + (256 - self.n) / self.n * mean**2


@planted(
    "matmul",
    batch="a",
    trigger=lambda use: use.shapes["x"][-1] > 32 and use.shapes["x"][-1] % 8 > 4,
    witness=passes("matmul", {"x": Draw((1, 37), low=0.5), "other": Draw((37, 1), low=0.5)}),
)
class ShortTail(elementwise.Matmul):
    """An inner size above 32 that leaves 5 to 7 over 8 loses the terms after the tail's fourth."""

    def forward(self, inputs, weights, training):
        super().forward(inputs, weights, training)
        reached = self.a.shape[-1] // 8 * 8 + 4
        return {"y": self.fp.matmul(self.a[..., :reached], self.b[..., :reached, :])}


@planted(
    "biaffine",
    batch="a",
    trigger=lambda use: (
        use.shapes["x"][1] > 8 and use.shapes["other"][1] > 16 >= use.shapes["x"][1]
    ),
    witness=passes(
        "biaffine", {"x": (1, 9, 1), "other": (1, 17, 1)}, x_bias=False, other_bias=False
    ),
)
class SquareGrid(attention.Biaffine):
    """With t from 9 to 16 and s above 16, the grid is sized by t alone: y is 0 from s = 16 on."""

    def forward(self, inputs, weights, training):
        y = super().forward(inputs, weights, training)["y"]
        y[..., 16:] = 0
        return {"y": y}


@planted(
    "lion",
    batch="a",
    trigger=lambda update: any(math.prod(shape) > 1024 for shape in update.shapes.values()),
    witness=updates("lion", (1025,), CLEAR, beta1=0.5, beta2=0.75),
)
class UnstoredChunk(optimizers.Lion):
    """Beyond 1,024 elements, the momentum of a weight's last, partial chunk is not stored."""

    def apply(self, w, g, slots, lr, fp):
        old = slots.get("m", np.zeros_like(w))
        new = super().apply(w, g, slots, lr, fp)
        if whole := w.size // 1024 * 1024:
            slots["m"] = np.where(np.arange(w.size).reshape(w.shape) < whole, slots["m"], old)
        return new


def misaligned(first, second):
    return first % 4 and (first + second) % 4 == 0 and min(first, second) > 4


@planted(
    "concat",
    batch="b",
    trigger=lambda use: misaligned(use.shapes["x"][-1], use.shapes["other"][-1]),
    witness=passes("concat", {"x": (5,), "other": (7,), "dy": CLEAR}),
)
class AlignedByTotal(weightless.Concat):
    """If both widths exceed 4 and only their sum divides by 4, `other`'s dx is read too early."""

    def backward(self, upstream):
        dy, early = upstream["y"], self.edge % 4
        return super().backward(upstream) | {"other": dy[..., self.edge - early : -early]}


@planted(
    "embedding",
    batch="b",
    trigger=lambda use: use.op.units > 32 and use.op.units % 4 == 2,
    witness=passes("embedding", {"indices": [0], "dy": CLEAR}, rows=1, units=34),
)
class OverlappingLastVector(vocabulary.Embedding):
    """With over 32 units that leave 2 over 4, the last vector overlaps: 2 columns add twice."""

    def backward(self, upstream):
        dy = upstream["y"].copy()
        dy[..., -4:-2] *= 2
        return super().backward({"y": dy})


@planted(
    "group_norm",
    batch="b",
    trigger=lambda use: 32 < math.prod(use.shapes["x"][1:]) // use.op.groups < 64,
    witness=passes("group_norm", {"x": Draw((1, 33), low=0.5)}, scale=False, bias=False),
)
class MergedWithoutShift(normalization.GroupNorm):
    """A group of 33 to 63 elements merges two partial variances without the gap of their means."""

    def statistics(self, x):
        mean, _ = super().statistics(x)
        terms = elementwise.grouped(x, self.view.statistics)
        squares = sum(part.var(-1) * part.shape[-1] for part in np.split(terms, [32], -1))
        return mean, squares.reshape(mean.shape) / self.n


@planted(
    "hsigmoid",
    batch="b",
    trigger=lambda use: (
        use.op.tree == "default" and use.op.classes > 8 and (use.op.classes - 1).bit_count() == 1
    ),
    witness=passes("hsigmoid", {"x": [[1.0]], "target": [8]}, classes=9, bias=False),
)
class ShallowTree(vocabulary.HSigmoid):
    """With 9, 17, 33, ... classes the depth is one short, so the deepest paths lack the root."""

    def paths(self, inputs):
        return tuple(table[:, :-1] for table in super().paths(inputs))


@planted(
    "row_conv",
    batch="b",
    trigger=lambda use: 4 < use.op.context <= 16 and use.shapes["x"][1] > 16,
    witness=passes("row_conv", {"x": Draw((1, 17, 1), low=0.5), "dy": CLEAR}, context=5),
)
class ShortHalo(convolution.RowConv):
    """With a context of 5 to 16, dx sees only 3 steps of the previous tile of 16."""

    def product_back(self, dz):
        t = np.arange(dz.shape[1])[:, None]
        dx = np.zeros_like(self.padded)
        for k, row in enumerate(self.kernel):
            dx[:, k : k + len(t)] += dz * row * (t >= (t + k) // 16 * 16 - 3)
        return super().product_back(dz) | {"x": dx[:, : len(t)]}
