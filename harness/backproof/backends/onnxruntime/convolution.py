"""The convolutions, as `Conv` and `ConvTranspose`, which have channels first."""

from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from backproof.backends.onnxruntime.activations import activate
from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer
from backproof.ops import convolution
from backproof.tensors.arrays import Shape, Tensors

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
W = TypeVar("W", bound=convolution.Window)


class Window(OnnxLayer[W]):
    op_type: str
    sized = True

    def pad(self, graph: Builder, x: str, sizes: Shape) -> tuple[str, dict[str, Any]]:
        """The op's input, and its attributes for padding."""
        raise NotImplementedError

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        op, shape = self.op, graph.inputs["x"].shape
        last = len(shape) - 1
        if op.channels_first:
            x, padding = self.pad(graph, "x", shape[2:])
        else:
            first = graph.add("Transpose", "x", perm=[0, last, *range(1, last)])
            x, padding = self.pad(graph, first, shape[1:-1])
        kernel = np.moveaxis(weights["kernel"], (-1, -2), (0, 1))
        bias = [weights["bias"]] if op.bias else []
        window = {"strides": op.strides, "dilations": op.dilation, "group": op.groups}
        z = graph.add(self.op_type, x, kernel, *bias, **window, **padding)
        y = activate(graph, z, op.activation)
        if not op.channels_first:
            y = graph.add("Transpose", y, perm=[0, *range(2, last + 1), 1])
        return {"y": y}


class Conv(Window[convolution.Conv]):
    op_type = "Conv"

    def pad(self, graph: Builder, x: str, sizes: Shape) -> tuple[str, dict[str, Any]]:
        op = self.op
        before, after = zip(*op.pads(sizes), strict=True)
        if op.padding_mode != "zeros":
            amounts = np.array([0, 0, *before, 0, 0, *after], np.int64)
            return graph.add("Pad", x, amounts, mode=_PAD_MODES[op.padding_mode]), {}
        # The runtime refuses `auto_pad` with a dilation, and exporters then give the amounts.
        if op.padding == "same" and max(op.dilation) == 1:
            return x, {"auto_pad": "SAME_UPPER"}
        return x, {"pads": before + after}


class ConvTranspose(Window[convolution.ConvTranspose]):
    op_type = "ConvTranspose"

    def pad(self, graph: Builder, x: str, sizes: Shape) -> tuple[str, dict[str, Any]]:
        op = self.op
        if op.padding == "same":
            return x, {"auto_pad": "SAME_UPPER"}
        before, after = zip(*op.crops(sizes), strict=True)
        least = replace(op, output_size=None).output_sizes(sizes)
        extra = np.subtract(op.output_sizes(sizes), least).tolist()
        return x, {"pads": before + after, "output_padding": extra}


class RowConv(OnnxLayer[convolution.RowConv]):
    """A depthwise `Conv` that is padded at the end."""

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        context, features = weights["kernel"].shape
        x = graph.add("Transpose", "x", perm=[0, 2, 1])
        kernel = weights["kernel"].T[:, None]
        z = graph.add("Conv", x, kernel, group=features, pads=[0, context - 1])
        return {"y": graph.add("Transpose", activate(graph, z, self.op.activation), perm=[0, 2, 1])}
