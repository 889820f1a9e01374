"""Bugs that need a later step, or something that an earlier one left behind."""

import numpy as np

from backproof.backends.numpy import matrix_optimizers, optimizers, rope

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


@planted(
    "adamax",
    trigger=lambda update: update.op.initial_step + len(update.rates) > 8,
    witness=updates("adamax", [1.0], CLEAR, beta1=0.9, beta2=0.95, epsilon=0.01, initial_step=8),
)
class ShortTableOfPowers(optimizers.Adamax):
    """From t = 9 on, the bias correction stays at that of t = 8."""

    def correction(self, beta, fp):
        return 1 - fp.power(beta, min(self.t, 8))


@planted(
    "muon",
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
