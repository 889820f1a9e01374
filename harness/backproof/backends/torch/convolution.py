"""The convolutions, on `torch.nn.Conv1d` to `Conv3d` and their transposes."""

from typing import Any

import torch
from torch.nn import functional

from backproof.backends.torch.activations import activation
from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.ops import convolution as ops


class Window(TorchLayer):
    op: ops.Window
    kinds: tuple[type[torch.nn.Module], ...]
    """The modules for one, two and three spatial axes."""

    def arguments(self, kernel: tuple[int, ...]) -> dict[str, Any]:
        raise NotImplementedError

    def slide(self, module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        """Run the module on an `x` that has its channels first."""
        raise NotImplementedError

    def build(self, weights: Values) -> torch.nn.Module:
        op, rank = self.op, len(self.op.kernel_size)
        self.layouts = {
            "kernel": Layout("0.weight", (rank + 1, rank, *range(rank))),
            "bias": Layout("0.bias", (0,)),
        }
        module = self.kinds[rank - 1](
            out_channels=op.filters,
            kernel_size=op.kernel_size,
            stride=op.strides,
            dilation=op.dilation,
            groups=op.groups,
            bias=op.bias,
            **self.arguments(weights["kernel"].shape),
            **self.factory,
        )
        return torch.nn.ModuleList([module, activation(op.activation)])

    def call(self, inputs: Values) -> Values:
        channels = 1 if self.op.channels_first else -1
        module, finish = self.module
        return {
            "y": finish(self.slide(module, inputs["x"].movedim(channels, 1))).movedim(1, channels)
        }


class Conv(Window):
    op: ops.Conv
    kinds = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)

    def own_padding(self) -> str | list[int] | None:
        """The module pads both sides alike, or as `same` where there is no stride."""
        padding = self.op.padding
        if isinstance(padding, str):
            return padding if padding == "valid" or max(self.op.strides) == 1 else None
        even = all(before == after for before, after in padding)
        return [before for before, _ in padding] if even else None

    def arguments(self, kernel: tuple[int, ...]) -> dict[str, Any]:
        channels = {"in_channels": kernel[-2] * self.op.groups}
        if (padding := self.own_padding()) is None:
            return channels
        return {**channels, "padding": padding, "padding_mode": self.op.padding_mode}

    def slide(self, module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        if self.own_padding() is None:
            pads = self.op.pads(x.shape[2:])
            mode = self.op.padding_mode.replace("zeros", "constant")
            x = functional.pad(x, [amount for pair in pads[::-1] for amount in pair], mode)
        return module(x)


class ConvTranspose(Window):
    op: ops.ConvTranspose
    kinds = (torch.nn.ConvTranspose1d, torch.nn.ConvTranspose2d, torch.nn.ConvTranspose3d)

    def arguments(self, kernel: tuple[int, ...]) -> dict[str, Any]:
        return {"in_channels": kernel[-1]}

    def slide(self, module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        """The module cuts both ends alike, and `output_size` puts less than a stride back.

        It cuts as much as that allows, and slicing takes the rest.
        """
        op, sizes = self.op, x.shape[2:]
        padding, output_size, kept = [], [], []
        for n, extent, stride, (before, _), wanted in zip(
            sizes, op.extents, op.strides, op.crops(sizes), op.output_sizes(sizes), strict=True
        ):
            full = (n - 1) * stride + extent
            after = full - before - wanted
            cut = min(before, after + stride - 1)
            padding.append(cut)
            output_size.append(full - cut - min(cut, after))
            kept.append(slice(before - cut, before - cut + wanted))
        module.padding = tuple(padding)
        return module(x, output_size=output_size)[..., *kept]


class RowConv(TorchLayer):
    """A depthwise `Conv1d` over an input that is padded at the end."""

    op: ops.RowConv
    layouts = {"kernel": Layout("1.weight", (1, None, 0))}

    def build(self, weights: Values) -> torch.nn.Module:
        context, size = weights["kernel"].shape
        return torch.nn.Sequential(
            torch.nn.ZeroPad1d((0, context - 1)),
            torch.nn.Conv1d(size, size, context, groups=size, bias=False, **self.factory),
            activation(self.op.activation),
        )

    def call(self, inputs: Values) -> Values:
        return {"y": self.module(inputs["x"].mT).mT}
