"""Paddle's convolution layers, and its `row_conv` kernel."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import paddle
from paddle.nn import functional

from backproof.backends.paddle.dense import ACTIVATIONS
from backproof.backends.paddle.module import Module, Values
from backproof.ops import convolution
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Shape, Tensors

W = TypeVar("W", bound=convolution.Window)


def _flat(pairs: Sequence[Sequence[int]]) -> list[int]:
    return [amount for pair in pairs for amount in pair]


class Window(Module[W]):
    """Paddle's kernel is the case's with the two channel axes swapped and moved to the front."""

    layers: ClassVar[tuple[Any, ...]]
    """For one, two and three spatial axes."""

    def build(self, weights: Mapping[str, Shape]) -> None:
        rank = len(self.op.kernel_size)
        spatial = ("L", "HW", "DHW")[rank - 1]
        self.format = f"NC{spatial}" if self.op.channels_first else f"N{spatial}C"
        self.layer = self.layers[rank - 1](
            self.channels(weights["kernel"]),
            self.op.filters,
            self.op.kernel_size,
            stride=self.op.strides,
            dilation=self.op.dilation,
            groups=self.op.groups,
            bias_attr=None if self.op.bias else False,
            data_format=self.format,
            **self.padding(),
        )
        self.weights = {"kernel": self.layer.weight, "bias": self.layer.bias}

    def channels(self, kernel: Shape) -> int:
        raise NotImplementedError

    def padding(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_paddle(self, weights: Tensors) -> list[Array]:
        kernel = np.moveaxis(weights["kernel"], (-1, -2), (0, 1))
        return super().to_paddle(weights | {"kernel": np.ascontiguousarray(kernel)})

    def from_paddle(self, gradients: Sequence[Array]) -> Tensors:
        named = super().from_paddle(gradients)
        return named | {"kernel": np.moveaxis(named["kernel"], (0, 1), (-1, -2))}


class Conv(Window[convolution.Conv]):
    layers = (paddle.nn.Conv1D, paddle.nn.Conv2D, paddle.nn.Conv3D)

    def channels(self, kernel: Shape) -> int:
        return kernel[-2] * self.op.groups

    @property
    def pads_first(self) -> bool:
        """With any padding but zeros, the layer takes only one amount for all sides."""
        if self.op.padding_mode == "zeros" or self.op.padding == "valid":
            return False
        return self.op.padding == "same" or len(set(_flat(self.op.padding))) > 1

    def padding(self) -> dict[str, Any]:
        padding = self.op.padding
        if self.pads_first or padding == "valid":
            return {"padding": "valid"}
        if padding != "same" and self.op.padding_mode != "zeros":
            return {"padding": padding[0][0], "padding_mode": self.op.padding_mode}
        return {"padding": padding if padding == "same" else _flat(padding)}

    def __call__(self, inputs: Values, training: bool) -> Values:
        x = inputs["x"]
        if self.pads_first:
            _, sizes = self.op.channels_and_sizes(tuple(x.shape))
            amounts = _flat(self.op.pads(sizes)[::-1])
            x = functional.pad(x, amounts, self.op.padding_mode, data_format=self.format)
        return {"y": ACTIVATIONS[self.op.activation](self.layer(x))}


class ConvTranspose(Window[convolution.ConvTranspose]):
    layers = (paddle.nn.Conv1DTranspose, paddle.nn.Conv2DTranspose, paddle.nn.Conv3DTranspose)

    def channels(self, kernel: Shape) -> int:
        return kernel[-1]

    def padding(self) -> dict[str, Any]:
        if self.op.padding in ("valid", "same_as_conv"):
            return {"padding": "valid" if self.op.padding == "valid" else "same"}
        # The other crops do not depend on the input's size. A negative one extends the output.
        crops = self.op.crops(())
        extra = [max(-after, 0) for _, after in crops]
        return {
            "padding": [max(amount, 0) for amount in _flat(crops)],
            "output_padding": extra if any(extra) else 0,
        }

    def __call__(self, inputs: Values, training: bool) -> Values:
        size = self.op.output_size
        y = self.layer(inputs["x"], output_size=size and list(size))
        return {"y": ACTIVATIONS[self.op.activation](y)}


class RowConv(Module[convolution.RowConv]):
    old_ir = True

    def build(self, weights: Mapping[str, Shape]) -> None:
        if paddle.get_default_dtype() != "float32":
            raise Unsupported("Paddle's row_conv kernel has only float32")
        # The static function finds the parameter by this name.
        self.attribute = paddle.ParamAttr(paddle.utils.unique_name.generate("row_conv"))
        kernel = paddle.create_parameter(weights["kernel"], "float32", attr=self.attribute)
        self.weights = {"kernel": kernel}

    def __call__(self, inputs: Values, training: bool) -> Values:
        x, activation = inputs["x"], self.op.activation
        if paddle.in_dynamic_mode():
            y = paddle._legacy_C_ops.row_conv(x, self.weights["kernel"])
            return {"y": ACTIVATIONS[activation](y)}
        # The static function's `act` is only a name, so it cannot give a hard sigmoid its slope.
        act = None if activation.startswith(("linear", "hard_sigmoid")) else activation
        y = paddle.static.nn.row_conv(x, self.op.context - 1, self.attribute, act)
        return {"y": y if act else ACTIVATIONS[activation](y)}
