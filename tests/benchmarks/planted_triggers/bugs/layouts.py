"""Bugs that need an option together with a tensor that is not contiguous."""

from numpy.lib.stride_tricks import as_strided

from backproof.backends.numpy import activations, convolution, normalization
from backproof.tensors.strides import laid_out

from ..bug import planted
from ..witnesses import passes


def read_as_contiguous(x, layout):
    """What a kernel that ignores strides reads. Every layout's buffer is long enough for that."""
    return as_strided(laid_out(x, layout), x.shape, x.copy("C").strides).copy()


@planted(
    "glu",
    trigger=lambda use: use.op.packed and use.layout("x") == "offset",
    witness=passes("glu", {"x": (2, 2)}, layouts={"x": "offset"}, packed="gate_first"),
)
class DenseRowStride(activations.GLU):
    """A packed x that is a slice of wider rows is read with the row stride of a dense one."""

    def forward(self, inputs, weights, training):
        return super().forward({"x": read_as_contiguous(inputs["x"], "offset")}, weights, training)


@planted(
    "conv_transpose",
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
    trigger=lambda use: use.op.zero_centered_scale and use.layout("x"),
    witness=passes("rms_norm", {"x": (1,)}, layouts={"x": "offset"}, zero_centered_scale=True),
)
class FallbackWithoutOne(normalization.RMSNorm):
    """With `zero_centered_scale`, the fallback for a strided x multiplies by the bare scale."""

    def multiplier(self, scale):
        return scale
