"""Bugs in rotary position embeddings."""

from backproof.backends.numpy.rope import Rope
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting, misreading
from backproof.ops import rope
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import HALF


class RotatedForwardAgain(Rope):
    def backward(self, upstream: Tensors) -> Tensors:
        return {"x": self.rotate(upstream["y"], self.cos, self.sin)}


class WholeHeadFrequencies(Rope):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.width = inputs["x"].shape[2] // self.op.heads
        return super().forward(inputs, weights, training)

    def frequencies(self, r: int) -> Array:
        return super().frequencies(self.width)[: r // 2]


class HalfAngles(Rope):
    def angles(self, positions: Array, frequencies: Array) -> Array:
        rounded = self.fp.round
        return rounded(super().angles(rounded(positions), rounded(frequencies)))


FAULTS = (
    Fault(
        id="rope-other-pairs",
        explanation="Neighbouring features are paired in place of halves, or the reverse.",
        hint="Pair x[i] with x[i + r/2], or with interleaved x[2i] with x[2i + 1].",
        source="The conventions of GPT-J and of GPT-NeoX",
        **misreading(rope.Rope, lambda op: True, lambda op: {"interleaved": not op.interleaved}),
    ),
    Fault(
        id="rope-offset-ignored",
        explanation="The positions start at 0, although the tokens continue from a cache.",
        hint="Add the offset to each position before the angles are computed or looked up.",
        **fixing(rope.Rope, "offset", 0),
    ),
    Fault(
        id="rope-frequencies-of-whole-head",
        explanation="With a partial rotation, the exponents are divided by the head's full width.",
        hint="The frequencies are base^(-2i / rotary_dim).",
        **injecting(WholeHeadFrequencies, rope.Rope, lambda op: op.rotary_dim),
    ),
    Fault(
        id="rope-backward-rotates-forward",
        explanation="The gradient is rotated in the same direction as the input.",
        hint="Rotate the gradient by the opposite angle: negate the sines.",
        **injecting(RotatedForwardAgain, rope.Rope, backward=True),
    ),
    Fault(
        id="rope-angles-in-16-bits",
        explanation="The positions, frequencies and angles are rounded to 16 bits.",
        hint="Keep them in float32, also under autocast. Round only the sines and cosines.",
        **injecting(HalfAngles, rope.Rope),
        dtypes=HALF,
    ),
)
