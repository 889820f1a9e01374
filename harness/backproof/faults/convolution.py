"""Bugs in convolutions and their transposes."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

from backproof.backends.numpy.convolution import Conv, ConvTranspose, Sliding
from backproof.backends.numpy.layer import Stored, altered
from backproof.faults.fault import Fault
from backproof.faults.fitting import fitted
from backproof.faults.injection import FaultyBackend, Mechanism, injecting
from backproof.interface.op_backend import Layer
from backproof.model.case import Case
from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops import convolution
from backproof.tensors.arrays import Array, Shape, Tensors


class PaddedForStrideOne(Conv):
    def same_pads(self, sizes: Shape) -> list[tuple[int, int]]:
        return [((extent - 1) // 2, extent // 2) for extent in self.extents()]


class MorePaddingBefore(Conv):
    def same_pads(self, sizes: Shape) -> list[tuple[int, int]]:
        return [(after, before) for before, after in super().same_pads(sizes)]


class Flipped(Sliding[convolution.Window]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return super().forward(inputs, _flip_kernel(weights), training)

    def product_back(self, dz: Array) -> Tensors:
        return _flip_kernel(super().product_back(dz))


def _flip_kernel(tensors: Tensors) -> Tensors:
    kernel = tensors["kernel"]
    return tensors | {"kernel": np.flip(kernel, tuple(range(kernel.ndim - 2)))}


class Ungrouped(Conv):
    def input_gradient(self, dy: Array, kernel: Array, x_sizes: Shape) -> Array:
        dx, groups = super().input_gradient(dy, kernel, x_sizes), self.op.groups
        return np.tile(self.fp.sum(np.stack(np.split(dx, groups, axis=-1))), groups)


class StaleOffset(Stored):
    """Acts before the weights are loaded, since that loses their strides."""

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        kernel = weights["kernel"]
        if not kernel.flags.c_contiguous and kernel.base is not None:
            offset = (byte_bounds(kernel)[0] - byte_bounds(kernel.base)[0]) // kernel.itemsize
            # Zeros stand for whatever lies past the end of the copy.
            kernel = fitted(kernel.ravel()[offset:], (kernel.size,)).reshape(kernel.shape)
        return super().forward(inputs, weights | {"kernel": kernel}, training)


class StaleOffsetBackend(FaultyBackend):
    def make_layer(self, node: Node, dtype: str) -> Layer:
        stored = super().make_layer(node, dtype)
        if isinstance(stored, Stored) and isinstance(stored.layer, Sliding):
            return StaleOffset(stored.layer)
        return stored


def _strided_kernel(case: Case) -> bool:
    nodes = (node for node in case.nodes if isinstance(op_of(node), convolution.Window))
    return any(f"{node.name}/weight/kernel" in case.strides for node in nodes)


class FirstSampleOnly(ConvTranspose):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        y = super().forward(inputs, weights, training)["y"]
        return {"y": fitted(y[:1], y.shape)}


class CropRoundedUp(ConvTranspose):
    def crop(self, sizes: Shape, full: Shape) -> list[slice]:
        crop = super().crop(sizes, full)
        pairs = zip(self.extents(), self.op.strides, strict=True)
        odd = [max(extent - stride, 0) % 2 for extent, stride in pairs]
        return [slice(c.start + by, c.stop + by) for c, by in zip(crop, odd, strict=True)]


def _same_swapped(asked: str, used: str) -> Mechanism:
    """Knows one meaning of `same`, which can give the output another size."""

    class OneSame(ConvTranspose):
        def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
            self.op = altered(self.op, padding=used)
            outputs = super().forward(inputs, weights, training)
            self.shape = outputs["y"].shape
            return outputs

        def backward(self, upstream: Tensors) -> Tensors:
            return super().backward({"y": fitted(upstream["y"], self.shape)})

    return injecting(OneSame, convolution.ConvTranspose, lambda op: op.padding == asked)


FAULTS = (
    Fault(
        id="conv-same-padding-ignores-stride",
        explanation="'same' pads as much as it would at stride 1, which moves every window of a "
        "strided convolution.",
        hint="Pad by max((ceil(n / stride) - 1) * stride + extent - n, 0) in all, the smaller half "
        "before.",
        source="nnstreamer/nntrainer@334e5f865edfb0c6f3eff35f426b62c91dc11b06",
        **injecting(PaddedForStrideOne, convolution.Conv, lambda op: op.padding == "same"),
    ),
    Fault(
        id="conv-same-pads-more-before",
        explanation="Where 'same' pads an odd amount, the larger half goes before the input.",
        hint="Pad total // 2 before, and the rest after. In ONNX, that is SAME_UPPER.",
        source="ONNX's SAME_LOWER",
        **injecting(MorePaddingBefore, convolution.Conv, lambda op: op.padding == "same"),
    ),
    Fault(
        id="conv-kernel-flipped",
        explanation="The kernel's taps are used in reverse order along each spatial axis.",
        hint="conv is a cross-correlation, and conv_transpose its adjoint: in both, tap k belongs "
        "to position i * stride + k * dilation of the wider array.",
        **injecting(Flipped, convolution.Window),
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
        **injecting(
            Ungrouped,
            convolution.Conv,
            lambda op: op.groups > 1 and max(op.strides) > 1,
            backward=True,
        ),
    ),
    Fault(
        id="conv-transpose-first-sample-only",
        explanation="The output of a transposed convolution is zero after the first sample.",
        hint="Loop over the batch axis.",
        source="https://github.com/ggml-org/ggml/issues/1448",
        **injecting(FirstSampleOnly, convolution.ConvTranspose),
    ),
    Fault(
        id="conv-transpose-same-crop-shifted",
        explanation="Where 'same' cuts off an odd amount, the larger half is cut from the start, "
        "so the output is one position off.",
        hint="Cut max(extent - stride, 0) // 2 from the start, and the rest from the end.",
        source="keras-team/keras@9125289c5f22a2c308e4f8ed3974b17119ea40ca",
        **injecting(CropRoundedUp, convolution.ConvTranspose, lambda op: op.padding == "same"),
    ),
    Fault(
        id="conv-transpose-same-cropped-as-conv",
        explanation="'same' cuts off what a convolution of this input would pad, where the case "
        "asks for n * stride outputs.",
        hint="Keep n * stride positions, starting at max(extent - stride, 0) // 2.",
        source="The convention of Paddle",
        **_same_swapped("same", "same_as_conv"),
    ),
    Fault(
        id="conv-transpose-same-always-times-stride",
        explanation="'same_as_conv' gives n * stride outputs, as 'same' does.",
        hint="Cut off what 'same' would pad in a convolution of this input, or declare "
        "same_as_conv unsupported.",
        source="The convention of Keras",
        **_same_swapped("same_as_conv", "same"),
    ),
)
