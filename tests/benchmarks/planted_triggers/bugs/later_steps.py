"""Bugs that need a later step, or something that an earlier one left behind."""

import numpy as np

from backproof.backends.numpy import (
    matrix_optimizers,
    moe,
    normalization,
    optimizers,
    recurrent,
    rope,
)

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


@planted(
    "adamax",
    batch="a",
    trigger=lambda update: update.op.initial_step + len(update.rates) > 8,
    witness=updates("adamax", [1.0], CLEAR, beta1=0.9, beta2=0.95, epsilon=0.01, initial_step=8),
)
class ShortTableOfPowers(optimizers.Adamax):
    """From t = 9 on, the bias correction stays at that of t = 8."""

    def correction(self, beta, fp):
        return 1 - fp.power(beta, min(self.t, 8))


@planted(
    "muon",
    batch="a",
    trigger=lambda update: 0 in update.rates[1:],
    witness=updates(
        "muon", [[1.0]], [[1.0]], [[1.0]], rates=(0.5, 0.0), momentum=0.75, epsilon=0.01
    ),
)
class IdleAtZeroRate(matrix_optimizers.Muon):
    """A step after the first whose learning rate is 0 leaves the momentum as it was."""

    def apply(self, w, g, slots, lr, fp):
        return w if "m" in slots and not lr else super().apply(w, g, slots, lr, fp)


@planted(
    "rope",
    batch="a",
    trigger=lambda use: use.op.offset and "positions" not in use.shapes,
    witness=passes("rope", {"x": (1, 1, 2)}, {"x": (1, 2, 2)}, offset=1),
)
class TableGrownWithoutOffset(rope.Rope):
    """With an offset, the angles that a later, longer step adds to the cache lack the offset."""

    cached = 0

    def positions(self, inputs):
        t = np.arange(inputs["x"].shape[1])
        self.cached = self.cached or len(t)
        return np.where(t < self.cached, t + self.op.offset, t)


@planted(
    "batch_norm",
    batch="b",
    trigger=lambda use: use.op.use_running_stats and use.op.channels_first,
    witness=passes(
        "batch_norm",
        {"x": [[1.0]], "running_mean": [0.0], "running_variance": [1.0]},
        {"x": [[1.0]], "running_mean": [0.0], "running_variance": [2.0]},
        use_running_stats=True,
        channels_first=True,
        scale=False,
        bias=False,
    ),
)
class CachedDeviation(normalization.BatchNorm):
    """With `use_running_stats` and channels first, later steps keep the first one's variance."""

    cached = None

    def reciprocal_deviation(self, variance):
        if self.cached is None:
            self.cached = super().reciprocal_deviation(variance).ravel()
        return self.spread(self.cached)


@planted(
    "nadam",
    batch="b",
    trigger=lambda update: (
        update.op.loss_scale and len(update.rates) > 2 * update.op.growth_interval
    ),
    witness=updates(
        "nadam",
        [1.0],
        *[[1.0]] * 3,
        beta1=0.5,
        beta2=0.75,
        epsilon=0.01,
        loss_scale=1.0,
        growth_interval=1,
    ),
)
class GrowsOnce(optimizers.Nadam):
    """Doubling the loss scale does not reset the streak, so it never doubles twice in a row."""

    def grow(self):
        self.streak += 1
        if self.streak == self.rule.growth_interval:
            self.scale *= 2


@planted(
    "gru",
    batch="b",
    trigger=lambda use: use.op.time_major and use.op.biases == 2,
    witness=passes(
        "gru",
        {"x": (1, 2, 1), "dy": CLEAR},
        {"x": (1, 1, 1), "dy": CLEAR},
        units=1,
        biases=2,
        time_major=True,
    ),
)
class StaleWorkspaceRows(recurrent.GRU):
    """Time-major, after the batch shrinks, the recurrent bias's gradient keeps the last one."""

    batch, earlier = 0, None

    def backward(self, upstream):
        grads, batch = super().backward(upstream), self.valid.shape[1]
        stale = self.earlier if batch < self.batch else {}
        self.batch = batch
        self.earlier = {k: v for k, v in grads.items() if k.startswith("recurrent_bias")}
        return grads | {name: grads[name] + value for name, value in stale.items()}


@planted(
    "moe",
    batch="b",
    trigger=lambda use: not use.op.renormalize and use.op.balance_over == "tokens",
    witness=passes(
        "moe",
        *[{"x": (1, 1)}] * 3,
        experts=1,
        units=1,
        top_k=1,
        renormalize=False,
        balance_over="tokens",
    ),
)
class DoubleBufferedCounts(moe.MoE):
    """Loads over `tokens`, with raw gates, use two uncleared buffers: step 2 adds to step 0's."""

    loads = ()

    def forward(self, inputs, weights, training):
        outputs = super().forward(inputs, weights, training)
        if len(self.loads) > 1:
            self.load = self.load + self.loads[-2]
            outputs["balance_loss"] = self.op.experts * np.sum(self.load * self.p.mean(0))
        self.loads += (self.load,)
        return outputs
