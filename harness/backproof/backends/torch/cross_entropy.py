"""Cross-entropy on integer targets, on `cross_entropy` and the chunked `linear_cross_entropy`."""

from typing import Any

import torch
from torch.nn import functional

from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.backends.torch.tensors import at_least_float32
from backproof.ops import cross_entropy as ops


class CrossEntropy(TorchLayer):
    op: ops.CrossEntropy

    def loss(self, x: torch.Tensor, target: torch.Tensor, **options: Any) -> torch.Tensor:
        return functional.cross_entropy(x, target, **options)

    def call(self, inputs: Values) -> Values:
        op, weight = self.op, inputs.get("class_weights")
        x, target = inputs["x"].reshape(-1, inputs["x"].shape[-1]), inputs["target"].flatten()
        ignored = -100 if op.ignore_index is None else op.ignore_index
        options = {"ignore_index": ignored, "label_smoothing": op.label_smoothing}
        if op.weighting == "classes":
            y = self.loss(x, target, weight=weight, reduction=op.reduction, **options)
        else:
            y, kept = self.loss(x, target, reduction="none", **options), target != ignored
            y = y if weight is None else y * weight[target * kept]
            if op.reduction != "none":  # A float16 sum may overflow where the mean does not.
                count = kept.sum().clamp(min=1) if op.reduction == "mean" else 1
                y = (y.sum(dtype=at_least_float32(y.dtype)) / count).to(y.dtype)
        return {"y": y.reshape(inputs["target"].shape) if op.reduction == "none" else y}


class LinearCrossEntropy(CrossEntropy):
    op: ops.LinearCrossEntropy
    layouts = {"kernel": Layout("weight", (1, 0)), "bias": Layout("bias", (0,))}

    def build(self, weights: Values) -> torch.nn.Module:
        return torch.nn.Linear(*weights["kernel"].shape, self.op.bias, **self.factory)

    def loss(self, x: torch.Tensor, target: torch.Tensor, **options: Any) -> torch.Tensor:
        # PyTorch has the chunked kernel from 2.13 on, and it does not smooth.
        if self.op.label_smoothing or not hasattr(torch.nn, "LinearCrossEntropyOptions"):
            return super().loss(self.module(x), target, **options)
        chunked = torch.nn.LinearCrossEntropyOptions(allow_retain_graph=True)
        return functional.linear_cross_entropy(
            x, self.module.weight, target, linear_bias=self.module.bias, options=chunked, **options
        )
