"""Pair scores, on `scaled_dot_product_attention` and `torch.nn.Bilinear`."""

from typing import Any

import torch
from torch.nn import functional

from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.ops import attention as ops


class Attention(TorchLayer):
    op: ops.Attention

    def call(self, inputs: Values) -> Values:
        op = self.op
        query, key, value = (
            inputs[name].unflatten(-1, (op.heads // group, -1)).transpose(1, 2)
            for name, group in (("query", 1), ("key", op.group), ("value", op.group))
        )
        # PyTorch takes a mask or `is_causal`, not both. The flag aligns at the top left.
        plain = len(inputs) == 3 and not (op.window or op.softcap)
        flag = op.causal and plain and op.alignment != "bottom_right"
        mask = None if flag else self.visible(inputs)
        if "bias" in inputs or "sinks" in inputs or op.softcap:
            bias = inputs.get("bias", query.new_zeros(1, 1, 1, key.shape[2]))
            mask = bias if mask is None else torch.where(mask, bias, -torch.inf)
        if "sinks" in inputs:  # A sink is one more key, of zeros, whose bias is the sink.
            key, value = (functional.pad(x, (0, 0, 0, 1)) for x in (key, value))
            columns: list[Any] = [mask, inputs["sinks"][:, None, None]]
            mask = torch.cat([x.expand(*query.shape[:3], -1) for x in columns], -1)
        if op.softcap:
            y = self.capped(query, key, value, mask, op.softcap)
        else:
            y = functional.scaled_dot_product_attention(
                query, key, value, mask, is_causal=flag, scale=op.scale, enable_gqa=op.group > 1
            )
        return {"y": y.transpose(1, 2).flatten(2)}

    def visible(self, inputs: Values) -> torch.Tensor | None:
        queries, keys = inputs["query"].shape[1], inputs["key"].shape[1]
        j = torch.arange(keys, device=self.device)
        t = torch.arange(queries, device=self.device)[None, None, :, None]
        length = inputs["lengths"][:, None, None, None] if "lengths" in inputs else keys
        if self.op.alignment == "bottom_right":
            t = t + length - queries
        masks = [j < length] if "lengths" in inputs else []
        if self.op.causal:
            masks.append(j <= t)
        if self.op.window:
            masks += [j >= t - self.op.window[0], j <= t + self.op.window[1]]
        if "mask" in inputs:
            masks.append(inputs["mask"].bool())
        if "boundaries" in inputs:
            starts = inputs["boundaries"][:, None, None, None]
            masks.append((t[..., None] >= starts).sum(-1) == (j[:, None] >= starts).sum(-1))
        seen = None
        for mask in masks:
            seen = mask if seen is None else seen & mask
        return seen

    def capped(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        bias: torch.Tensor,
        softcap: float,
    ) -> torch.Tensor:
        """Only FlexAttention can cap the scores, and it has no backward pass on the CPU."""
        key, value = (x.repeat_interleave(self.op.group, 1) for x in (key, value))
        scores = query @ key.mT * (self.op.scale or query.shape[-1] ** -0.5)
        scores = softcap * torch.tanh(scores / softcap) + bias
        blind = scores.isneginf().all(-1, keepdim=True)
        return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0) @ value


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
