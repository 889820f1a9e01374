"""Pooling, on `max_pool1d` to `avg_pool3d` and their adaptive forms."""

from typing import Any

import torch
from torch.nn import functional

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.ops import pool as ops
from backproof.ops.convolution import Pads
from backproof.system.errors import Unsupported
from backproof.tensors.dtypes import HALF


class Pool(TorchLayer):
    op: ops.Pool

    def call(self, inputs: Values) -> Values:
        channels = 1 if self.op.channels_first else -1
        x = inputs["x"].movedim(channels, 1)
        y = self.windows(x) if self.op.kernel_size else self.whole(x)
        return {"y": y.movedim(1, channels)}

    def kernel(self, x: torch.Tensor, prefix: str = "") -> Any:
        kind = "max" if self.op.mode == "max" else "avg"
        return getattr(functional, f"{prefix}{kind}_pool{x.ndim - 2}d")

    def whole(self, x: torch.Tensor) -> torch.Tensor:
        if self.op.ties == "shared":
            return x.amax(tuple(range(2, x.ndim)), keepdim=True)
        return self.kernel(x, "adaptive_")(x, 1)

    def windows(self, x: torch.Tensor) -> torch.Tensor:
        op, sizes = self.op, tuple(x.shape[2:])
        pads = op.pads(sizes)
        if op.ties == "shared":
            ends = zip(pads, op.overhangs(sizes), strict=True)
            x = _pad(x, tuple((before, after + more) for (before, after), more in ends), -torch.inf)
            for axis, (k, stride) in enumerate(zip(op.kernel_size, op.strides, strict=True), 2):
                x = x.unfold(axis, k, stride)
            return x.amax(tuple(range(-len(sizes), 0)))

        on_cpu_in_16_bits = x.device.type == "cpu" and self.dtype in HALF
        if op.mode == "average" and len(sizes) == 3 and on_cpu_in_16_bits:
            raise Unsupported("avg_pool3d has no 16-bit kernel on the CPU")

        def pooled(x: torch.Tensor, **more: object) -> torch.Tensor:
            return self.kernel(x)(x, op.kernel_size, op.strides, ceil_mode=op.ceil_mode, **more)

        # The kernels pad both sides alike, by up to half a window.
        if all(a == b <= k // 2 for (a, b), k in zip(pads, op.kernel_size, strict=True)):
            counting = {"count_include_pad": op.count_include_pad} if op.mode == "average" else {}
            return pooled(x, padding=[before for before, _ in pads], **counting)
        kept = (..., *map(slice, op.output_sizes(sizes)))
        y = pooled(_pad(x, pads, -torch.inf if op.mode == "max" else 0))[kept]
        if op.mode == "max" or op.count_include_pad:
            return y
        return y / pooled(_pad(x.new_ones(1, 1, *sizes), pads, 0))[kept]


def _pad(x: torch.Tensor, pads: Pads, value: float) -> torch.Tensor:
    return functional.pad(x, [amount for pair in pads[::-1] for amount in pair], value=value)
