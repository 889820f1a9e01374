"""Paddle's embedding and hierarchical sigmoid."""

from collections.abc import Mapping, Sequence

import paddle
from paddle.nn import functional

from backproof.backends.paddle.module import Module, Values
from backproof.ops import vocabulary
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Shape, Tensors


class Embedding(Module[vocabulary.Embedding]):
    def build(self, weights: Mapping[str, Shape]) -> None:
        padding = self.op.padding_index
        if padding is not None and self.op.padding_output != "zeros":
            raise Unsupported("Paddle's Embedding outputs zeros for the padding row")
        self.layer = paddle.nn.Embedding(
            *weights["table"], padding_idx=padding, sparse=self.op.sparse
        )
        self.weights = {"table": self.layer.weight}

    def __call__(self, inputs: Values, training: bool) -> Values:
        return {"y": self.layer(inputs["indices"])}


class HSigmoid(Module[vocabulary.HSigmoid]):
    def build(self, weights: Mapping[str, Shape]) -> None:
        if self.op.sparse and self.op.tree == "default":
            raise Unsupported("Paddle's hsigmoid has a sparse gradient only with a custom tree")
        dtype, nodes = paddle.get_default_dtype(), weights["kernel"][0]
        self.weights = {
            "kernel": paddle.create_parameter(weights["kernel"], dtype),
            "bias": paddle.create_parameter([nodes, 1], dtype) if self.op.bias else None,
        }

    def __call__(self, inputs: Values, training: bool) -> Values:
        x = inputs["x"]
        # Paddle asks for a label even where a custom tree makes no use of it.
        label = inputs["target"] if "target" in inputs else paddle.zeros([x.shape[0]], "int64")
        y = functional.hsigmoid_loss(
            x,
            label.unsqueeze(-1),
            self.op.classes,
            self.weights["kernel"],
            self.weights["bias"],
            path_table=inputs.get("path"),
            path_code=inputs.get("codes"),
            is_sparse=self.op.sparse,
        )
        return {"y": y}

    def to_paddle(self, weights: Tensors) -> list[Array]:
        return [value.reshape(len(value), -1) for value in super().to_paddle(weights)]

    def from_paddle(self, gradients: Sequence[Array]) -> Tensors:
        named = super().from_paddle(gradients)
        return {name: value[:, 0] if name == "bias" else value for name, value in named.items()}
