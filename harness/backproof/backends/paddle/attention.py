"""Paddle's scaled dot-product attention, and `nn.Bilinear` over every pair of positions."""

from collections.abc import Mapping
from typing import Any

import paddle
from paddle.nn import functional

from backproof.backends.paddle.module import Module, Values
from backproof.ops import attention
from backproof.tensors.arrays import Shape


class Attention(Module[attention.Attention]):
    def __call__(self, inputs: Values, training: bool) -> Values:
        count, given = self.op.heads, (inputs[name] for name in ("query", "key", "value"))
        heads = [x.reshape([*x.shape[:2], count, x.shape[2] // count]) for x in given]
        mask = None
        if "lengths" in inputs:
            mask = functional.sequence_mask(inputs["lengths"], inputs["key"].shape[1])
            mask = mask.unsqueeze([1, 2]).astype("bool")
        y = functional.scaled_dot_product_attention(
            *heads, attn_mask=mask, is_causal=self.op.causal, training=training
        )
        return {"y": y.flatten(2)}


class Biaffine(Module[attention.Biaffine]):
    def build(self, weights: Mapping[str, Shape]) -> None:
        units, features, others = weights["kernel"]
        self.layer = paddle.nn.Bilinear(features, others, units, bias_attr=False)
        self.weights = {"kernel": self.layer.weight}

    def __call__(self, inputs: Values, training: bool) -> Values:
        x = self.extended(inputs["x"], self.op.x_bias)
        other = self.extended(inputs["other"], self.op.other_bias)
        pairs = [x.shape[0], x.shape[1], other.shape[1]]
        rows = [
            side.expand([*pairs, side.shape[-1]]).flatten(0, 2)
            for side in (x.unsqueeze(2), other.unsqueeze(1))
        ]
        return {"y": self.layer(*rows).reshape([*pairs, self.op.units]).transpose([0, 3, 1, 2])}

    def extended(self, x: Any, bias: bool) -> Any:
        return paddle.concat([x, paddle.ones([*x.shape[:2], 1], x.dtype)], axis=-1) if bias else x
