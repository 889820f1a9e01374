"""Resizing, on `torch.nn.Upsample`."""

import torch

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.ops import resize as ops
from backproof.system.errors import Unsupported

_NEAREST = {"half_pixel": "nearest-exact", "asymmetric": "nearest"}
_LINEAR = ("linear", "bilinear", "trilinear")


class Resize(TorchLayer):
    op: ops.Resize

    def build(self, weights: Values) -> torch.nn.Module:
        op = self.op
        if op.mode == "nearest" and op.coordinates in _NEAREST:
            return torch.nn.Upsample(op.size, mode=_NEAREST[op.coordinates])
        if op.mode == "linear" and op.coordinates != "asymmetric":
            aligned = op.coordinates == "align_corners"
            return torch.nn.Upsample(op.size, mode=_LINEAR[len(op.size) - 1], align_corners=aligned)
        raise Unsupported(f"interpolate has no {op.mode} mode with {op.coordinates} coordinates")

    def call(self, inputs: Values) -> Values:
        channels = 1 if self.op.channels_first else -1
        return {"y": self.module(inputs["x"].movedim(channels, 1)).movedim(1, channels)}
