"""Bugs in normalisation that only show past a tile or in a long sum."""

from typing import Any

from backproof.backends.numpy.normalization import GroupNorm, LayerNorm, Norm
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting
from backproof.faults.sizes import TILE, HalfSums
from backproof.ops import normalization as ops
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import HALF


class TailMissed(LayerNorm):
    def mean_square(self, x: Array) -> Array:
        end = x.shape[-1] // TILE * TILE or None
        return super().mean_square(x[..., :end])


class HalfScaleSum(Norm[Any]):
    def weight_gradient(self, name: str, terms: Array) -> Array:
        right = self.fp
        self.fp = HalfSums(right.dtype) if name == "scale" else right
        gradient, self.fp = super().weight_gradient(name, terms), right
        return gradient


class SplitSumLost(LayerNorm):
    def weight_gradient(self, name: str, terms: Array) -> Array:
        gradient = super().weight_gradient(name, terms)
        return gradient * (name != "scale" or terms.size <= TILE * gradient.size)


class LastRowMissed(LayerNorm):
    def weight_gradient(self, name: str, terms: Array) -> Array:
        cut = name == "scale" and len(terms) > TILE
        return super().weight_gradient(name, terms[:-1] if cut else terms)


class LastGroupCut(GroupNorm):
    def weight_gradient(self, name: str, terms: Array) -> Array:
        rows = terms.reshape(-1, *terms.shape[2:]).copy()
        rows[2**15 :, -1] *= name != "scale"
        return super().weight_gradient(name, rows.reshape(terms.shape))


FAULTS = (
    Fault(
        id="norm-variance-misses-tail",
        explanation="The variance of a long row leaves out the features that fill no whole tile.",
        hint="Sum the squares of the last, partial tile too, with masked loads.",
        **injecting(TailMissed, ops.LayerNorm, lambda op: op.axis == (-1,)),
    ),
    Fault(
        id="norm-scale-gradient-summed-in-16-bits",
        explanation="The gradient of a normalisation's scale is summed over the rows in 16 bits.",
        hint="Convert dy * x_hat to float32 before summing it, within a block of rows too.",
        source="https://github.com/linkedin/Liger-Kernel/pull/950",
        **injecting(HalfScaleSum, ops.Norm, lambda op: op.scale, backward=True),
        dtypes=HALF,
    ),
    Fault(
        id="norm-split-scale-gradient-not-stored",
        explanation="With many rows the scale's gradient is summed in two stages, and the second "
        "stage's result never reaches the gradient's buffer.",
        hint="Copy the sum into the output, which may be a view, instead of rebinding its name.",
        source="https://github.com/pytorch/pytorch/issues/193061",
        **injecting(SplitSumLost, ops.LayerNorm, lambda op: op.scale, backward=True),
    ),
    Fault(
        id="norm-scale-gradient-misses-last-row",
        explanation="With several blocks of rows, the scale's gradient leaves out the last row.",
        hint="When the rows are divided among blocks, give the remainder to one of them.",
        **injecting(
            LastRowMissed, ops.LayerNorm, lambda op: op.scale and op.axis == (-1,), backward=True
        ),
    ),
    Fault(
        id="group-norm-one-scale-gradient-incomplete",
        explanation="With channels last, one group's scale gradient misses a part of a long sum.",
        hint="When a sum over positions is split, check that every group adds up every part.",
        source="https://github.com/pytorch/pytorch/issues/140913",
        **injecting(
            LastGroupCut,
            ops.GroupNorm,
            lambda op: op.scale and not op.channels_first,
            backward=True,
        ),
    ),
)
