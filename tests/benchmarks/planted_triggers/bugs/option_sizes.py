"""Bugs that need an option together with a size."""

import numpy as np

from backproof.backends.numpy import attention, cells, cross_entropy, recurrent, rope, scan
from backproof.generate.drawing import Draw

from ..bug import planted
from ..witnesses import passes


@planted(
    "attention",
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
    trigger=lambda use: not use.op.reset_after and use.op.units > 16,
    witness=passes("gru", {"x": (1, 2, 1)}, units=17, reset_after=False, biases=0),
)
class PartlyReset(recurrent.GRU):
    """Without `reset_after`, the reset gate is applied to the first 16 units only."""

    cell = OneTileOfReset


@planted(
    "cross_entropy",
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
