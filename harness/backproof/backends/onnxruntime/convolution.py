"""The convolutions, as `Conv` and `ConvTranspose`, which have channels first."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from backproof.backends.onnxruntime.activations import activate
from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer
from backproof.ops import convolution
from backproof.tensors.arrays import Shape, Tensors

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Window(OnnxLayer):
    op: str
    sized = True

    def pad(self, graph: Builder, x: str, sizes: Shape) -> tuple[str, dict[str, Any]]:
        """The op's input, and its attributes for padding."""
        raise NotImplementedError

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        o, shape = self.options, graph.inputs["x"].shape
        last = len(shape) - 1
        if o["channels_first"]:
            x, padding = self.pad(graph, "x", shape[2:])
        else:
            first = graph.add("Transpose", "x", perm=[0, last, *range(1, last)])
            x, padding = self.pad(graph, first, shape[1:-1])
        kernel = np.moveaxis(weights["kernel"], (-1, -2), (0, 1))
        bias = [weights["bias"]] if o["bias"] else []
        window = {"strides": o["strides"], "dilations": o["dilation"], "group": o["groups"]}
        y = activate(
            graph, graph.add(self.op, x, kernel, *bias, **window, **padding), o["activation"]
        )
        if not o["channels_first"]:
            y = graph.add("Transpose", y, perm=[0, *range(2, last + 1), 1])
        return {"y": y}


class Conv(Window):
    op = "Conv"

    def pad(self, graph: Builder, x: str, sizes: Shape) -> tuple[str, dict[str, Any]]:
        o = convolution.Conv(**self.options)
        before, after = zip(*o.pads(sizes), strict=True)
        if o.padding_mode != "zeros":
            amounts = np.array([0, 0, *before, 0, 0, *after], np.int64)
            return graph.add("Pad", x, amounts, mode=_PAD_MODES[o.padding_mode]), {}
        # The runtime refuses `auto_pad` with a dilation, and exporters then give the amounts.
        if o.padding == "same" and max(o.dilation) == 1:
            return x, {"auto_pad": "SAME_UPPER"}
        return x, {"pads": before + after}


class ConvTranspose(Window):
    op = "ConvTranspose"

    def pad(self, graph: Builder, x: str, sizes: Shape) -> tuple[str, dict[str, Any]]:
        o = convolution.ConvTranspose(**self.options)
        if o.padding == "same":
            return x, {"auto_pad": "SAME_UPPER"}
        before, after = zip(*o.crops(sizes), strict=True)
        least = replace(o, output_size=None).output_sizes(sizes)
        extra = np.subtract(o.output_sizes(sizes), least).tolist()
        return x, {"pads": before + after, "output_padding": extra}


class RowConv(OnnxLayer):
    """A depthwise `Conv` that is padded at the end."""

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        context, features = weights["kernel"].shape
        x = graph.add("Transpose", "x", perm=[0, 2, 1])
        y = graph.add(
            "Conv", x, weights["kernel"].T[:, None], group=features, pads=[0, context - 1]
        )
        return {
            "y": graph.add(
                "Transpose", activate(graph, y, self.options["activation"]), perm=[0, 2, 1]
            )
        }
