"""Bugs in Muon and Adafactor."""

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.matrix_optimizers import Adafactor, Muon
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting, misreading
from backproof.ops import matrix_optimizers as rules
from backproof.tensors.arrays import Array, Tensors


class NormalizedInPlace(Muon):
    def direction(self, g: Array, slots: Tensors, fp: Arithmetic) -> Array:
        u = super().direction(g, slots, fp)
        if fp.dtype == "bfloat16":
            slots["m"] = self.normalized(u, fp)
        return u


class ScaledDecay(Muon):
    def decay(self, w: Array, g: Array, lr: float) -> tuple[Array, Array]:
        return super().decay(w, g, lr * self.shape_scale(*w.shape) if w.size else lr)


class Unclipped(Adafactor):
    def clipped(self, u: Array, fp: Arithmetic) -> Array:
        return u


class OneMeanForAll(Adafactor):
    def variance(self, g: Array, slots: Tensors, fp: Arithmetic) -> Array:
        v = super().variance(g, slots, fp)
        if not (axes := self.rule.factored(g.shape)):
            return v
        row = np.expand_dims(slots["row"], axes[1])
        return fp.round(v * (row.mean(axes[0], keepdims=True) / row.mean()))


FAULTS = (
    Fault(
        id="muon-momentum-normalized-in-place",
        explanation="Without Nesterov's look-ahead, Muon divides the stored momentum by its norm.",
        hint="Copy the momentum first: a cast to the dtype that it already has makes no copy.",
        source="https://github.com/pytorch/pytorch/pull/194664",
        dtypes=("bfloat16",),
        **injecting(NormalizedInPlace, rules.Muon, lambda rule: not rule.nesterov),
    ),
    Fault(
        id="muon-scale-axes-swapped",
        explanation="Muon enlarges the steps of wide matrices where it should those of tall ones, "
        "or the reverse.",
        hint="Take rows and columns from the weight as it is given, before any transposition.",
        **misreading(
            rules.Muon,
            lambda rule: rule.shape_scale in ("tall", "wide"),
            lambda rule: {"shape_scale": "wide" if rule.shape_scale == "tall" else "tall"},
        ),
    ),
    Fault(
        id="muon-decay-uses-scaled-rate",
        explanation="Muon's weight decay uses the rate that was scaled for the matrix's shape.",
        hint="Scale only the orthogonalised step, and decay by the plain lr * weight_decay.",
        **injecting(ScaledDecay, rules.Muon, lambda rule: rule.weight_decay),
    ),
    Fault(
        id="adafactor-update-not-clipped",
        explanation="Adafactor does not limit the root mean square of its update.",
        hint="Divide u by max(1, rms(u) / clip_threshold) before the rate is applied.",
        **injecting(Unclipped, rules.Adafactor),
    ),
    Fault(
        id="adafactor-one-mean-for-all-matrices",
        explanation="In a weight of three or more axes, Adafactor divides by the mean of the whole "
        "row slot.",
        hint="Average row over the factored axis alone, so that each matrix has its own mean.",
        **injecting(OneMeanForAll, rules.Adafactor),
    ),
    Fault(
        id="adafactor-rate-not-limited",
        explanation="Adafactor uses the learning rate as it is, where the case asks for a limit.",
        hint="With relative_step, use min(lr, 1 / sqrt(t)).",
        source="The convention of optax",
        **fixing(rules.Adafactor, "relative_step", False),
    ),
)
