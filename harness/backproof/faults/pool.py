"""Bugs in pooling."""

import numpy as np

from backproof.backends.numpy.layer import altered
from backproof.backends.numpy.pool import Pool
from backproof.faults.fault import Fault
from backproof.faults.fitting import fitted
from backproof.faults.injection import fixing, injecting
from backproof.faults.sizes import HalfSums
from backproof.ops import pool
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import HALF


class ZeroPadded(Pool):
    def maxima(self, values: Array) -> Array:
        return np.asarray(np.arange(values.shape[-1]) == values.argmax(-1, keepdims=True))


class LastOfTies(Pool):
    def maxima(self, values: Array) -> Array:
        tied = np.where(self.taps >= 0, values, -np.inf)
        tied = tied == tied.max(-1, keepdims=True)
        return np.asarray(tied & (tied.cumsum(-1) == tied.sum(-1, keepdims=True)))


class EachOfTies(Pool):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.op = altered(self.op, ties="shared")
        outputs = super().forward(inputs, weights, training)
        self.share = np.sign(self.share)
        return outputs


class Overwritten(Pool):
    def scatter(self, dx: Array, positions: Array, terms: Array) -> None:
        for sample, channel in np.ndindex(dx.shape[:2]):
            written = terms[sample, channel] != 0
            dx[sample, channel, positions[written]] = terms[sample, channel, written]


class OverhangCountedInBackward(Pool):
    def backward(self, upstream: Tensors) -> Tensors:
        self.share = np.full_like(self.share, 1 / self.share.shape[-1])
        return super().backward(upstream)


class RoundedDown(Pool):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.op = altered(self.op, ceil_mode=False)
        x = inputs["x"]
        sizes = x.shape[2:] if self.op.channels_first else x.shape[1:-1]
        if min(self.op.output_sizes(sizes)) < 1:
            self.op = altered(self.op, ceil_mode=True)
        outputs = super().forward(inputs, weights, training)
        self.y_shape = outputs["y"].shape
        return outputs

    def backward(self, upstream: Tensors) -> Tensors:
        return super().backward({"y": fitted(upstream["y"], self.y_shape)})


class PositionsWrap(Pool):
    def scatter(self, dx: Array, positions: Array, terms: Array) -> None:
        super().scatter(dx, positions % 2**16, terms)


def _is_max(op: pool.Pool) -> bool:
    return op.mode == "max"


def _padded(op: pool.Pool) -> bool:
    return op.padding != "valid"


def _overlaps(op: pool.Pool) -> bool:
    return any(stride < k for stride, k in zip(op.strides, op.kernel_size, strict=True))


FAULTS = (
    Fault(
        id="max-pool-pads-with-zeros",
        explanation="The padding's zeros win a window whose inputs are all negative.",
        hint="Pad with minus infinity, or skip the positions outside the input.",
        **injecting(
            ZeroPadded, pool.Pool, lambda op: _is_max(op) and _padded(op) and op.ties == "first"
        ),
    ),
    Fault(
        id="max-pool-last-of-ties",
        explanation="Of equal maxima, the last gets the gradient.",
        hint="Scan the window in row-major order, and replace the maximum on >, not on >=.",
        **injecting(
            LastOfTies, pool.Pool, lambda op: _is_max(op) and op.ties == "first", backward=True
        ),
    ),
    Fault(
        id="max-pool-each-tie-gets-whole-gradient",
        explanation="Every position that equals the maximum gets the window's whole gradient.",
        hint="A mask of x == y counts a tie several times. Keep the first maximum's position, "
        "or with ties=shared divide by the number of maxima.",
        **injecting(EachOfTies, pool.Pool, _is_max, backward=True),
    ),
    Fault(
        id="pool-overlapping-gradients-overwritten",
        explanation="A position that lies in several windows keeps only the last one's gradient.",
        hint="Add to dx. Windows overlap whenever the stride is less than the kernel's size.",
        **injecting(Overwritten, pool.Pool, _overlaps, backward=True),
    ),
    Fault(
        id="average-pool-counts-padding",
        explanation="A window at the edge is divided by its full size, padding included.",
        hint="Without count_include_pad, divide by the number of positions inside the input.",
        source="The default of PyTorch and Flax",
        **fixing(pool.Pool, "count_include_pad", True, lambda op: not _is_max(op) and _padded(op)),
    ),
    Fault(
        id="average-pool-leaves-padding-out",
        explanation="A window at the edge is divided only by its positions inside the input.",
        hint="With count_include_pad, the padding's zeros count in the divisor.",
        source="The convention of Keras",
        **fixing(pool.Pool, "count_include_pad", False, _padded),
    ),
    Fault(
        id="average-pool-backward-counts-overhang",
        explanation="In ceil mode, the backward pass divides a window that hangs over the end by "
        "the kernel's full size.",
        hint="In both passes, cut the window off at n + before + after, and then count it.",
        source="https://github.com/pytorch/pytorch/issues/198119",
        **injecting(
            OverhangCountedInBackward,
            pool.Pool,
            lambda op: op.ceil_mode and op.count_include_pad,
            backward=True,
        ),
    ),
    Fault(
        id="pool-ceil-mode-ignored",
        explanation="The last window, which hangs over the end, is missing.",
        hint="Round the number of windows up, unless the last would start past the input's end.",
        **injecting(RoundedDown, pool.Pool, lambda op: op.ceil_mode),
    ),
)
LARGE_FAULTS = (
    Fault(
        id="average-pool-summed-in-16-bits",
        explanation="A large window is summed in 16 bits, where the sum stalls.",
        hint="Sum in float32, and round once after the division.",
        **injecting(HalfSums, pool.Pool, lambda op: not _is_max(op)),
        dtypes=HALF,
    ),
    Fault(
        id="max-pool-positions-wrap-at-16-bits",
        explanation="The gradient of a maximum from position 65,536 on goes to an earlier one.",
        hint="Hold the saved positions in 32 bits, or save the offset within the window.",
        **injecting(PositionsWrap, pool.Pool, _is_max, backward=True),
    ),
)
