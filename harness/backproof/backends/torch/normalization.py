"""Normalisation, on the kernels of `torch.nn.functional`."""

import torch
from torch.nn import functional

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.ops import normalization as ops
from backproof.system.errors import Unsupported


class Norm(TorchLayer):
    """The modules have no bias without a scale, and no `1 + scale`, so this calls the functions."""

    op: ops.Norm

    def build(self, weights: Values) -> torch.nn.Module:
        module = torch.nn.Module()
        for name in ("scale", "bias"):
            held = torch.empty(weights[name].shape, **self.factory) if name in weights else None
            module.register_parameter(name, None if held is None else torch.nn.Parameter(held))
        return module

    def to_torch(self, weights: Values) -> Values:
        return {name: weight.contiguous() for name, weight in weights.items()}

    def scale(self) -> torch.Tensor | None:
        offset = isinstance(self.op, ops.SampleNorm) and self.op.zero_centered_scale
        return 1 + self.module.scale if offset else self.module.scale


class LayerNorm(Norm):
    op: ops.LayerNorm

    def normalize(self, x: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return functional.layer_norm(x, shape, self.scale(), self.module.bias, self.op.epsilon)

    def call(self, inputs: Values) -> Values:
        axes = self.op.normalized_axes(inputs["x"].ndim)
        last = tuple(range(-len(axes), 0))
        x = inputs["x"].movedim(axes, last)
        return {"y": self.normalize(x, x.shape[last[0] :]).movedim(last, axes)}


class RMSNorm(LayerNorm):
    def normalize(self, x: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        y = functional.rms_norm(x, shape, self.scale(), self.op.epsilon)
        return y + self.module.bias if self.op.bias else y


class GroupNorm(Norm):
    op: ops.GroupNorm

    def call(self, inputs: Values) -> Values:
        op, channels = self.op, 1 if self.op.channels_first else -1
        x = inputs["x"].movedim(channels, 1)
        # `functional.group_norm` is this kernel behind a refusal of groups of one element.
        y = torch.group_norm(x, op.groups, self.scale(), self.module.bias, op.epsilon)
        return {"y": y.movedim(1, channels)}


class BatchNorm(Norm):
    op: ops.BatchNorm

    def call(self, inputs: Values) -> Values:
        op, channels = self.op, 1 if self.op.channels_first else -1
        x = inputs["x"].movedim(channels, 1)
        n, of_batch = x.numel() // x.shape[1], self.module.training and not op.use_running_stats
        if of_batch and n == 1:
            raise Unsupported("PyTorch's batch_norm needs more than one value for each channel")
        # The kernel averages unbiased variances. An average of biased ones is (n - 1) / n of that.
        correction = n / (n - 1) if of_batch and not op.unbiased else 1
        # It also updates both statistics in place.
        mean, variance = inputs["running_mean"].clone(), inputs["running_variance"] * correction
        y = functional.batch_norm(
            x, mean, variance, self.scale(), self.module.bias, of_batch, 1 - op.decay, op.epsilon
        )
        return {
            "y": y.movedim(1, channels),
            "next_mean": mean,
            "next_variance": variance / correction,
        }
