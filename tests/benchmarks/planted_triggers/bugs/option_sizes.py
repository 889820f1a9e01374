"""Bugs that need an option together with a size."""

import math
from functools import partial

import numpy as np

from backproof.backends.numpy import (
    activations,
    attention,
    cells,
    convolution,
    cross_entropy,
    optimizers,
    recurrent,
    resize,
    rope,
    scan,
)
from backproof.generate.authoring import case, optimizer, step
from backproof.generate.drawing import Draw
from backproof.tensors.arrays import SparseRows

from ..bug import planted
from ..witnesses import CLEAR, ID, passes


@planted(
    "attention",
    batch="a",
    trigger=lambda use: (
        use.op.window and use.op.window[1] and not use.op.causal and use.shapes["key"][1] > 32
    ),
    witness=passes(
        "attention",
        {"query": (1, 1, 1), "key": (1, 33, 1), "value": [[[0.0]] * 32 + [[1.0]]]},
        window=(0, 32),
        alignment="top_left",
    ),
)
class SkippedBlocks(attention.Attention):
    """With a window that looks ahead, blocks of 32 keys after the query's own are skipped."""

    def visible(self, inputs):
        batch, keys, _ = inputs["key"].shape
        length = inputs.get("lengths", np.full(batch, keys))[:, None, None, None]
        t = np.maximum(self.positions(inputs["query"].shape[1], length), 0)
        return super().visible(inputs) & (np.arange(keys) // 32 <= t // 32)


@planted(
    "rope",
    batch="a",
    trigger=lambda use: (
        use.op.rotary_dim and use.op.heads > 1 and use.shapes["x"][2] // use.op.heads > 32
    ),
    witness=passes("rope", {"x": (1, 1, 66)}, heads=2, rotary_dim=2),
)
class PassThroughOfFirstHead(rope.Rope):
    """With `rotary_dim` and several heads, unrotated features from 32 on come from head 0."""

    def forward(self, inputs, weights, training):
        y = super().forward(inputs, weights, training)["y"]
        heads = y.reshape(*y.shape[:2], self.op.heads, y.shape[2] // self.op.heads)
        start = max(self.r, 32)
        heads[..., start:] = heads[..., :1, start:]
        return {"y": heads.reshape(y.shape)}


class OneTileOfReset(cells.GRUCell):
    def recur(self, h, gates=cells.ALL):
        if gates == self.columns()[1]:
            h = np.where(np.arange(h.shape[1]) < 16, h, self.h_prev)
        return super().recur(h, gates)

    def forward(self, x, state):
        (self.h_prev,) = state
        return super().forward(x, state)


@planted(
    "gru",
    batch="a",
    trigger=lambda use: not use.op.reset_after and use.op.units > 16,
    witness=passes("gru", {"x": (1, 2, 1)}, units=17, reset_after=False, biases=0),
)
class PartlyReset(recurrent.GRU):
    """Without `reset_after`, the reset gate is applied to the first 16 units only."""

    cell = OneTileOfReset


@planted(
    "cross_entropy",
    batch="a",
    trigger=lambda use: "class_weights" in use.shapes and use.shapes["x"][-1] > 128,
    witness=passes(
        "cross_entropy",
        {"x": (1, 129), "target": [128], "class_weights": [1.0] * 128 + [2.0]},
        reduction="sum",
    ),
)
class WrappedClassWeights(cross_entropy.CrossEntropy):
    """With class weights and over 128 classes, each block of 128 reads the first one's weights."""

    def forward(self, inputs, weights, training):
        w = inputs["class_weights"]
        wrapped = {"class_weights": w[np.arange(len(w)) % 128]}
        return super().forward(inputs | wrapped, weights, training)


class FirstHeadsDecay(scan.Recurrence):
    def step_back(self, t, dh):
        decay = self.decay[t, :, :1] if t and t % 64 == 0 else self.decay[t]
        return self.fp.wide(decay * dh)


@planted(
    "gated_linear_attention",
    batch="a",
    trigger=lambda use: use.op.scalar_gate and use.op.heads > 1 and use.shapes["query"][1] > 64,
    witness=passes(
        "gated_linear_attention",
        dict.fromkeys(("query", "key", "value", "dy"), Draw((1, 65, 2), low=0.5))
        | {"log_gate": [[[-0.125, -0.5]] * 65]},
        heads=2,
        scalar_gate=True,
    ),
)
class SharedChunkDecay(scan.GatedLinearAttention):
    """With scalar gates, gradients cross from one chunk of 64 steps by head 0's decay."""

    recurrence = FirstHeadsDecay


def inner_size(use):
    """The elements between two neighbours on a softmax's axis."""
    shape = use.shapes["x"]
    return math.prod(shape[use.op.axis % len(shape) + 1 :])


@planted(
    "softmax",
    batch="b",
    trigger=lambda use: use.op.log and use.op.axis % len(use.shapes["x"]) and inner_size(use) > 16,
    witness=passes("softmax", {"x": (1, 1, 17), "dy": CLEAR}, axis=1, log=True),
)
class UnclearedColumnSums(activations.Softmax):
    """With `log` on a middle axis, the sums of dy run on across tiles of 16 columns."""

    def backward(self, upstream):
        dy, total = upstream["y"], self.total(upstream["y"])
        columns = total.reshape(-1, inner_size(self.use)).copy()
        for column in range(16, columns.shape[1]):
            columns[:, column] += columns[:, column - 16]
        return {"x": dy - np.exp(self.y) * columns.reshape(total.shape)}


def magnification(use):
    sizes = use.shapes["x"][2:] if use.op.channels_first else use.shapes["x"][1:-1]
    return max(m / n for m, n in zip(use.op.size, sizes, strict=True))


@planted(
    "resize",
    batch="b",
    trigger=lambda use: use.op.mode == "nearest" and magnification(use) > 8,
    witness=passes("resize", {"x": (1, 1, 1), "dy": CLEAR}, size=(9,)),
)
class BoundedGather(resize.Resize):
    """With `nearest` and a factor above 8, an input gathers the gradients of 8 outputs at most."""

    def scatter(self, terms):
        rows = terms.rows
        kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < 8
        return super().scatter(SparseRows(rows[kept], terms.values[kept], terms.shape))


@planted(
    "adagrad",
    batch="b",
    trigger=lambda update: update.op.clip_scope == "global" and len(update.shapes) > 4,
    witness=partial(
        case,
        ID,
        optimizer=optimizer("adagrad", epsilon=0.01, clip_norm=0.5, clip_scope="global"),
        initial={f"p/weight/w{i}": [1.0] for i in range(5)},
        steps=[step({f"p/grad/w{i}": [1.0] for i in range(5)}, learning_rate=0.5)],
    ),
)
class NormOfEachLaunch(optimizers.Adagrad):
    """With global clipping and over 4 weights, each launch of 4 is clipped by its own norm."""

    def clip(self, gradients):
        items, clipped = list(gradients.items()), {}
        for start in range(0, len(items), 4):
            clipped |= super().clip(dict(items[start : start + 4]))
        return clipped


@planted(
    "conv",
    batch="b",
    trigger=lambda use: (
        use.op.bias
        and use.op.groups > 1
        and (each := use.op.filters // use.op.groups) > 8
        and each % 8
    ),
    witness=passes(
        "conv", {"x": (1, 1, 2)}, filters=18, groups=2, kernel_size=(1,), weights={"bias": CLEAR}
    ),
)
class BiasOfPaddedGroups(convolution.Conv):
    """Groups of over 8 filters are padded to blocks of 8, and so is their offset in the bias."""

    def forward(self, inputs, weights, training):
        if "bias" in weights:
            each = self.op.filters // self.op.groups
            group, at = np.divmod(np.arange(self.op.filters), each)
            padded = np.pad(weights["bias"], (0, 8 * self.op.groups))
            weights = weights | {"bias": padded[group * (each + -each % 8) + at]}
        return super().forward(inputs, weights, training)
