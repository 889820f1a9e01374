"""Bugs that need an option together with a tensor that is not contiguous."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from backproof.backends.numpy import (
    activations,
    convolution,
    elementwise,
    normalization,
    optimizers,
    pointwise_losses,
)
from backproof.tensors.strides import laid_out, repeated_axes

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


def read_as_contiguous(x, layout):
    """What a kernel that ignores strides reads. Every layout's buffer is long enough for that."""
    return as_strided(laid_out(x, layout), x.shape, x.copy("C").strides).copy()


@planted(
    "glu",
    batch="a",
    trigger=lambda use: use.op.packed and use.layout("x") == "offset",
    witness=passes("glu", {"x": (2, 2)}, layouts={"x": "offset"}, packed="gate_first"),
)
class DenseRowStride(activations.GLU):
    """A packed x that is a slice of wider rows is read with the row stride of a dense one."""

    def forward(self, inputs, weights, training):
        return super().forward({"x": read_as_contiguous(inputs["x"], "offset")}, weights, training)


@planted(
    "conv_transpose",
    batch="a",
    trigger=lambda use: (
        max(use.op.strides) > 1 and use.upstream_layout in ("transposed", "swapped")
    ),
    witness=passes(
        "conv_transpose",
        {"x": (1, 1, 1), "dy": (1, 2, 2)},
        layouts={"dy": "transposed"},
        filters=2,
        kernel_size=(2,),
        strides=(2,),
        bias=False,
    ),
)
class PermutedUpstream(convolution.ConvTranspose):
    """With a stride above 1, an upstream gradient with permuted axes is read as row-major."""

    def backward(self, upstream):
        return super().backward({"y": read_as_contiguous(upstream["y"], self.use.upstream_layout)})


@planted(
    "rms_norm",
    batch="a",
    trigger=lambda use: use.op.zero_centered_scale and use.layout("x"),
    witness=passes("rms_norm", {"x": (1,)}, layouts={"x": "offset"}, zero_centered_scale=True),
)
class FallbackWithoutOne(normalization.RMSNorm):
    """With `zero_centered_scale`, the fallback for a strided x multiplies by the bare scale."""

    def multiplier(self, scale):
        return scale


@planted(
    "kl_divergence",
    batch="b",
    trigger=lambda use: use.op.log_target and use.layout("target") == "broadcast",
    witness=passes(
        "kl_divergence",
        {"x": (2,), "target": [-1.0, -1.0], "dy": CLEAR},
        layouts={"target": "broadcast"},
        log_target=True,
        reduction="sum",
    ),
)
class ExponentiatedInPlace(pointwise_losses.KLDivergence):
    """The backward pass takes exp of a log target in place, twice for a broadcast one's repeats."""

    def terms_and_slopes(self, inputs):
        terms, slopes = super().terms_and_slopes(inputs)
        repeats = np.indices(slopes.shape)[repeated_axes(inputs["target"])].any(0)
        return terms, np.where(repeats, -np.exp(-slopes), slopes)


@planted(
    "rmsprop",
    batch="b",
    trigger=lambda update: update.op.centered and update.shapes.keys() & update.spec.strides.keys(),
    witness=updates("rmsprop", [1.0], [1.0], layout="offset", rho=0.5, epsilon=0.01, centered=True),
)
class MeanInTemporary(optimizers.RMSprop):
    """With `centered`, a strided weight's mean is updated in a copy that is never written back."""

    def descend(self, gradients, learning_rate):
        strided = self.state.keys() & self.site.spec.strides.keys()
        old = {name: self.state[name].get("mean", 0) for name in strided & gradients.keys()}
        super().descend(gradients, learning_rate)
        for name, mean in old.items():
            self.state[name]["mean"][...] = mean


@planted(
    "reduce",
    batch="b",
    trigger=lambda use: (
        use.op.function == "mean"
        and use.layout("x") == "transposed"
        and len(use.shapes["x"]) > len(use.op.reduced_axes) > 1
    ),
    witness=passes(
        "reduce",
        {"x": (2, 1, 1)},
        layouts={"x": "transposed"},
        function="mean",
        reduced_axes=(0, 1),
    ),
)
class CountOfSortedAxes(elementwise.Reduce):
    """A mean over several axes of a column-major x counts them after sorting axes by stride."""

    def shares(self, terms):
        count = np.prod([self.shape[::-1][axis] for axis in self.over])
        return np.ones_like(terms) / max(int(count), 1)
