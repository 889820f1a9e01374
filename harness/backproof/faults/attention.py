"""Bugs in attention."""

from backproof.backends.numpy.attention import Attention
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting
from backproof.ops import attention
from backproof.tensors.arrays import Array, Tensors


class Unscaled(Attention):
    def scaling(self, features: int) -> float:
        return 1.0


class ScaledByAllHeads(Attention):
    def scaling(self, features: int) -> float:
        return super().scaling(features * self.op.heads)


class PaddingSeen(Attention):
    def visible(self, inputs: Tensors) -> Array:
        return super().visible({k: v for k, v in inputs.items() if k != "lengths"})


FAULTS = (
    Fault(
        id="attention-scores-not-scaled",
        explanation="The scores enter the softmax as plain dot products.",
        hint="Divide q @ k.T by the square root of one head's number of features.",
        **injecting(Unscaled, attention.Attention),
    ),
    Fault(
        id="attention-scaled-by-all-heads",
        explanation="The scores are divided by the root of the number of features in all heads.",
        hint="Take the width after the split into heads: sqrt(features / heads).",
        **injecting(
            ScaledByAllHeads, attention.Attention, lambda op: op.heads > 1 and not op.scale
        ),
    ),
    Fault(
        id="attention-causal-flag-ignored",
        explanation="Each query also sees the keys that come after it.",
        hint="With causal, set the scores of later keys to minus infinity before the softmax.",
        **fixing(attention.Attention, "causal", False),
    ),
    Fault(
        id="attention-lengths-ignored",
        explanation="Queries also see the keys in a sample's padding.",
        hint="Set the scores of the keys from a sample's length on to minus infinity.",
        **injecting(PaddingSeen, attention.Attention, given=["lengths"]),
    ),
)
