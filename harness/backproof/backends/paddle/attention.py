"""Paddle's scaled dot-product attention, and `nn.Bilinear` over every pair of positions."""

from collections.abc import Mapping
from typing import Any

import paddle
from paddle.nn import functional

from backproof.backends.paddle.module import Module, Values
from backproof.model.spec import Node
from backproof.tensors.arrays import Shape


class Attention(Module):
    def __call__(self, inputs: Values, training: bool) -> Values:
        heads = [
            inputs[name].reshape([0, 0, self.options["heads"], -1])
            for name in ("query", "key", "value")
        ]
        mask = None
        if "lengths" in inputs:
            mask = functional.sequence_mask(inputs["lengths"], inputs["key"].shape[1])
            mask = mask.unsqueeze([1, 2]).astype("bool")
        y = functional.scaled_dot_product_attention(
            *heads, attn_mask=mask, is_causal=self.options["causal"], training=training
        )
        return {"y": y.flatten(2)}


class Biaffine(Module):
    def __init__(self, node: Node, weights: Mapping[str, Shape]) -> None:
        super().__init__(node, weights)
        units, features, others = weights["kernel"]
        self.layer = paddle.nn.Bilinear(features, others, units, bias_attr=False)
        self.weights = {"kernel": self.layer.weight}

    def __call__(self, inputs: Values, training: bool) -> Values:
        x, other = (self.with_bias(inputs, name) for name in ("x", "other"))
        pairs = [x.shape[0], x.shape[1], other.shape[1]]
        rows = [
            side.expand([*pairs, side.shape[-1]]).flatten(0, 2)
            for side in (x.unsqueeze(2), other.unsqueeze(1))
        ]
        return {"y": self.layer(*rows).reshape([*pairs, -1]).transpose([0, 3, 1, 2])}

    def with_bias(self, inputs: Values, name: str) -> Any:
        side = inputs[name]
        if not self.options[f"{name}_bias"]:
            return side
        return paddle.concat([side, paddle.ones([*side.shape[:2], 1], side.dtype)], axis=-1)
