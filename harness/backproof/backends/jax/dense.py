"""The fully connected layer, from `flax.linen.Dense`."""

from typing import Any

from flax import linen as nn

from backproof.arrays import Tensors
from backproof.backends.graph import Layer
from backproof.backends.jax.activations import Function, activation
from backproof.backends.jax.passes import Passes
from backproof.model.spec import Node


class Dense(Layer):
    def __init__(self, node: Node, dtype: str, effort: str) -> None:
        super().__init__(node, dtype)
        self.effort = effort

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        function = activation(self.node.options["activation"])
        self.passes = Passes(self.effort, _apply, function, (inputs["x"], weights))
        return self.passes.outputs

    def backward(self, upstream: Tensors) -> Tensors:
        dx, gradients = self.passes.backward(upstream)
        return {"x": dx, **gradients}


def _apply(function: Function, real: Any, _: None) -> dict[str, Any]:
    x, weights = real
    layer = nn.Dense(weights["kernel"].shape[1], use_bias="bias" in weights)
    return {"y": function(layer.apply({"params": weights}, x))}
