"""Rotary position embeddings, which `torch.nn` lacks, as models write them."""

import torch

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.backends.torch.tensors import at_least_float32
from backproof.ops import rope as ops


class Rope(TorchLayer):
    op: ops.Rope

    def call(self, inputs: Values) -> Values:
        op, x = self.op, inputs["x"]
        r, wide = op.rotated(x.shape[2]), at_least_float32(x.dtype)
        positions = inputs.get("positions", torch.arange(x.shape[1], device=self.device))
        frequencies = 1 / op.base ** (torch.arange(0, r, 2, dtype=wide, device=self.device) / r)
        angles = (positions + op.offset).to(wide)[..., None, None] * frequencies
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        x = x.unflatten(-1, (op.heads, -1))
        shape, axis = ((r // 2, 2), -1) if op.interleaved else ((2, r // 2), -2)
        a, b = x[..., :r].unflatten(-1, shape).unbind(axis)
        rotated = torch.stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(-2)
        return {"y": torch.cat([rotated, x[..., r:]], -1).flatten(2)}
