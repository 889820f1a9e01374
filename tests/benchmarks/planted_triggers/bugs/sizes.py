"""Bugs that need a size at some remainder, or beyond a tile."""

import math

import numpy as np

from backproof.backends.numpy import attention, dense, elementwise, normalization, optimizers
from backproof.generate.drawing import Draw

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


@planted(
    "dense",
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
