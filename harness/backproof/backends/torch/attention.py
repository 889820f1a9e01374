"""Pair scores, on `scaled_dot_product_attention` and `torch.nn.Bilinear`."""

import torch
from torch.nn import functional

from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.ops import attention as ops


class Attention(TorchLayer):
    op: ops.Attention

    def call(self, inputs: Values) -> Values:
        query, key, value = (
            inputs[name].unflatten(-1, (self.op.heads, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        causal, mask = self.op.causal, None
        if "lengths" in inputs:
            keys = torch.arange(key.shape[2], device=self.device)
            mask = keys < inputs["lengths"][:, None, None, None]
            if causal:  # PyTorch takes a mask or `is_causal`, not both.
                causal, mask = False, mask & (keys <= keys[:, None])
        y = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
        return {"y": y.transpose(1, 2).flatten(2)}


class Biaffine(TorchLayer):
    op: ops.Biaffine
    layouts = {"kernel": Layout("weight", (0, 1, 2))}

    def build(self, weights: Values) -> torch.nn.Module:
        units, features, others = weights["kernel"].shape
        return torch.nn.Bilinear(features, others, units, bias=False, **self.factory)

    def call(self, inputs: Values) -> Values:
        x, other = (
            functional.pad(inputs[name], (0, int(bias)), value=1)
            for name, bias in (("x", self.op.x_bias), ("other", self.op.other_bias))
        )
        pairs = (-1, x.shape[1], other.shape[1], -1)
        y = self.module(x[:, :, None].expand(pairs), other[:, None].expand(pairs))
        return {"y": y.movedim(-1, 1)}
