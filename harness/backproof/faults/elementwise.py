"""Bugs in arithmetic and reductions."""

import numpy as np

from backproof.backends.numpy.elementwise import Binary, Reduce, Unary
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting
from backproof.faults.sizes import HalfSums
from backproof.ops import elementwise as ops
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import HALF


class SlopeAlone(Unary):
    def backward(self, upstream: Tensors) -> Tensors:
        return super().backward({"y": np.ones_like(upstream["y"])})


class PartialsAlone(Binary):
    def partials(self, dy: Array) -> tuple[Array, Array]:
        return super().partials(np.ones_like(dy))


class LogOfZero(Binary):
    def log_of_base(self) -> Array:
        return self.fp.log(self.a)


class EqualInputsMerged(Binary):
    def backward(self, upstream: Tensors) -> Tensors:
        right = super().backward(upstream)
        merged = np.array_equal(self.a, self.b)
        return dict.fromkeys(right, right["x"] + right["other"]) if merged else right


class Averaged(Binary):
    def backward(self, upstream: Tensors) -> Tensors:
        right = super().backward(upstream)
        return {name: value * (value.size / (self.y.size or 1)) for name, value in right.items()}


class TiesNotCounted(Reduce):
    def count(self, largest: Array) -> Array:
        return np.ones(())


class TiesCountedInHalf(Reduce):
    def count(self, largest: Array) -> Array:
        return self.fp.round(super().count(largest))


def _sharing(op: ops.Reduce) -> bool:
    return op.function == "max" and op.ties == "shared"


def _power(op: ops.Binary) -> bool:
    return op.function == "power"


FAULTS = (
    Fault(
        id="unary-upstream-not-applied",
        explanation="A function of one tensor returns its slope, without the upstream gradient.",
        hint="Multiply the slope by the upstream gradient, and keep that product's result.",
        source="https://github.com/nntrainer/nntrainer/issues/4326",
        **injecting(SlopeAlone, ops.Unary, backward=True),
    ),
    Fault(
        id="power-upstream-not-applied",
        explanation="A power returns its two partial derivatives, without the upstream gradient.",
        hint="Multiply both partial derivatives by the upstream gradient.",
        source="https://github.com/tenstorrent/tt-metal/issues/6533",
        **injecting(PartialsAlone, ops.Binary, _power, backward=True),
    ),
    Fault(
        id="power-log-of-zero-base",
        explanation="At a base of 0, the exponent's gradient is 0 times log(0), which is NaN.",
        hint="Where the base is 0, give the exponent the gradient 0.",
        source="https://github.com/ml-explore/mlx/issues/628",
        **injecting(LogOfZero, ops.Binary, _power, backward=True),
    ),
    Fault(
        id="equal-inputs-merged",
        explanation="Two inputs with equal values are taken for one, so each gets both gradients.",
        hint="Key the graph's leaves by identity, and do not merge trainable constants.",
        source="https://github.com/tinygrad/tinygrad/issues/9597",
        **injecting(EqualInputsMerged, ops.Binary, backward=True),
    ),
    Fault(
        id="broadcast-gradient-averaged",
        explanation="The gradient of a broadcast input is averaged over its repeats.",
        hint="Sum the gradient over each axis that broadcasting added or stretched.",
        **injecting(Averaged, ops.Binary, backward=True),
    ),
    Fault(
        id="max-ties-each-get-whole-gradient",
        explanation="Each of several equal maxima gets the whole gradient.",
        hint="Divide the gradient by the number of elements that equal the maximum.",
        **injecting(TiesNotCounted, ops.Reduce, _sharing, backward=True),
    ),
)
LARGE_FAULTS = (
    Fault(
        id="max-ties-counted-in-float16",
        explanation="The count of equal maxima overflows float16, which zeroes their gradient.",
        hint="Count the ties, and divide by their number, in float32.",
        source="https://github.com/tinygrad/tinygrad/issues/12296",
        **injecting(TiesCountedInHalf, ops.Reduce, _sharing, backward=True),
        dtypes=("float16",),
    ),
    Fault(
        id="reduction-summed-in-16-bits",
        explanation="A reduction, or a broadcast input's gradient, is summed in 16 bits.",
        hint="Keep a reduction's running sum in float32, and round only its result.",
        **injecting(HalfSums, (ops.Reduce, ops.Binary)),
        dtypes=HALF,
    ),
)
