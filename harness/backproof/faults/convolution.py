"""Bugs in convolutions and their transposes."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.array_utils import byte_bounds

from backproof.backends.numpy.convolution import Conv, ConvTranspose, Sliding
from backproof.faults.conditions import Options, uses
from backproof.faults.fault import SLIP, Fault
from backproof.faults.fitting import fitted
from backproof.faults.injection import FaultyBackend, overriding
from backproof.interface.op_backend import Layer
from backproof.model.case import Case
from backproof.model.spec import Node
from backproof.tensors.arrays import Array, Gradient, Shape, Tensors

CONVOLUTIONS = ("conv", "conv_transpose")


class PaddedForStrideOne(Conv):
    def same_pads(self, sizes: Shape) -> list[tuple[int, int]]:
        return [((extent - 1) // 2, extent // 2) for extent in self.extents()]


class MorePaddingBefore(Conv):
    def same_pads(self, sizes: Shape) -> list[tuple[int, int]]:
        return [(after, before) for before, after in super().same_pads(sizes)]


class Flipped(Sliding):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return super().forward(inputs, _flip_kernel(weights), training)

    def product_back(self, dz: Array) -> Tensors:
        return _flip_kernel(super().product_back(dz))


def _flip_kernel(tensors: Tensors) -> Tensors:
    kernel = tensors["kernel"]
    return tensors | {"kernel": np.flip(kernel, tuple(range(kernel.ndim - 2)))}


class UngroupedSpread(Conv):
    def spread(self, narrow: Array, kernel: Array, sizes: Shape) -> Array:
        wide = super().spread(narrow, kernel, sizes)
        if not _grouped_and_strided(self.options):
            return wide
        groups = self.options["groups"]
        return np.tile(self.m.sum(np.stack(np.split(wide, groups, axis=-1))), groups)


def _grouped_and_strided(options: Options) -> bool:
    return bool(options["groups"] > 1 and max(options["strides"]) > 1)


class StaleOffset(Layer):
    """Wraps a whole layer, since loading its weights loses their strides."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer.node, layer.dtype)
        self.layer = layer

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        kernel = weights["kernel"]
        if not kernel.flags.c_contiguous and kernel.base is not None:
            offset = (byte_bounds(kernel)[0] - byte_bounds(kernel.base)[0]) // kernel.itemsize
            # Zeros stand for whatever lies past the end of the copy.
            kernel = fitted(kernel.ravel()[offset:], (kernel.size,)).reshape(kernel.shape)
        return self.layer.forward(inputs, weights | {"kernel": kernel}, training)

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        return self.layer.backward(upstream)


class StaleOffsetBackend(FaultyBackend):
    def make_layer(self, node: Node, dtype: str) -> Layer:
        layer = super().make_layer(node, dtype)
        return StaleOffset(layer) if node.op in CONVOLUTIONS else layer


def _strided_kernel(case: Case) -> bool:
    return any(
        n.op in CONVOLUTIONS and f"{n.name}/weight/kernel" in case.strides for n in case.nodes
    )


class FirstSampleOnly(ConvTranspose):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        y = super().forward(inputs, weights, training)["y"]
        return {"y": fitted(y[:1], y.shape)}


class CropRoundedUp(ConvTranspose):
    def windows(self, sizes: Shape, full: Shape) -> list[slice]:
        windows = super().windows(sizes, full)
        if self.options["padding"] != "same":
            return windows
        pairs = zip(self.extents(), self.options["strides"], strict=True)
        odd = [max(extent - stride, 0) % 2 for extent, stride in pairs]
        return [slice(w.start + by, w.stop + by) for w, by in zip(windows, odd, strict=True)]


class OneSame(ConvTranspose):
    """Knows one meaning of `same`, which can give the output another size."""

    same: str

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        if self.options["padding"] in ("same", "same_as_conv"):
            self.options = self.options | {"padding": self.same}
        outputs = super().forward(inputs, weights, training)
        self.shape = outputs["y"].shape
        return outputs

    def backward(self, upstream: Tensors) -> Tensors:
        return super().backward({"y": fitted(upstream["y"], self.shape)})


class SameAsConv(OneSame):
    same = "same_as_conv"


class SameTimesStride(OneSame):
    same = "same"


FAULTS = (
    Fault(
        id="conv-same-padding-ignores-stride",
        explanation="'same' pads as much as it would at stride 1, which moves every window of a "
        "strided convolution.",
        hint="Pad by max((ceil(n / stride) - 1) * stride + extent - n, 0) in all, the smaller half "
        "before.",
        source="nnstreamer/nntrainer@334e5f865edfb0c6f3eff35f426b62c91dc11b06",
        applies=uses(["conv"], lambda o: o["padding"] == "same"),
        backend=overriding(PaddedForStrideOne),
    ),
    Fault(
        id="conv-same-pads-more-before",
        explanation="Where 'same' pads an odd amount, the larger half goes before the input.",
        hint="Pad total // 2 before, and the rest after. In ONNX, that is SAME_UPPER.",
        source="ONNX's SAME_LOWER",
        applies=uses(["conv"], lambda o: o["padding"] == "same"),
        backend=overriding(MorePaddingBefore),
    ),
    Fault(
        id="conv-kernel-flipped",
        explanation="The kernel's taps are used in reverse order along each spatial axis.",
        hint="conv is a cross-correlation, and conv_transpose its adjoint: in both, tap k belongs "
        "to position i * stride + k * dilation of the wider array.",
        source=SLIP,
        applies=uses(CONVOLUTIONS),
        backend=overriding(Flipped),
    ),
    Fault(
        id="conv-strided-kernel-offset",
        explanation="A kernel that is a slice of a larger array is read from the wrong place in "
        "its contiguous copy.",
        hint="The copy starts at offset 0. Do not reuse the view's offset with it.",
        source="https://github.com/huggingface/candle/pull/3736",
        applies=_strided_kernel,
        backend=StaleOffsetBackend,
    ),
    Fault(
        id="conv-grouped-strided-dx-ignores-groups",
        explanation="With groups and a stride, each group's dx gets contributions from the "
        "filters of all groups.",
        hint="Pass groups on to the kernel that computes dx of a strided convolution.",
        source="https://github.com/ml-explore/mlx/pull/3800",
        applies=uses(["conv"], _grouped_and_strided, backward=True),
        backend=overriding(UngroupedSpread),
    ),
    Fault(
        id="conv-transpose-first-sample-only",
        explanation="The output of a transposed convolution is zero after the first sample.",
        hint="Loop over the batch axis.",
        source="https://github.com/ggml-org/ggml/issues/1448",
        applies=uses(["conv_transpose"]),
        backend=overriding(FirstSampleOnly),
    ),
    Fault(
        id="conv-transpose-same-crop-shifted",
        explanation="Where 'same' cuts off an odd amount, the larger half is cut from the start, "
        "so the output is one position off.",
        hint="Cut max(extent - stride, 0) // 2 from the start, and the rest from the end.",
        source="keras-team/keras@9125289c5f22a2c308e4f8ed3974b17119ea40ca",
        applies=uses(["conv_transpose"], lambda o: o["padding"] == "same"),
        backend=overriding(CropRoundedUp),
    ),
    Fault(
        id="conv-transpose-same-cropped-as-conv",
        explanation="'same' cuts off what a convolution of this input would pad, where the case "
        "asks for n * stride outputs.",
        hint="Keep n * stride positions, starting at max(extent - stride, 0) // 2.",
        source="The convention of Paddle",
        applies=uses(["conv_transpose"], lambda o: o["padding"] == "same"),
        backend=overriding(SameAsConv),
    ),
    Fault(
        id="conv-transpose-same-always-times-stride",
        explanation="'same_as_conv' gives n * stride outputs, as 'same' does.",
        hint="Cut off what 'same' would pad in a convolution of this input, or declare "
        "same_as_conv unsupported.",
        source="The convention of Keras",
        applies=uses(["conv_transpose"], lambda o: o["padding"] == "same_as_conv"),
        backend=overriding(SameTimesStride),
    ),
)
