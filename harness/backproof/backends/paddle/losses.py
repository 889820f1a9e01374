"""Paddle's losses, as modules without parameters."""

from functools import partial

from paddle.nn import functional

from backproof.backends.paddle.module import Module, Values
from backproof.ops.declaration import Options
from backproof.tensors.arrays import Tensors

LOSSES = {
    "mse": functional.mse_loss,
    "sigmoid_cross_entropy": functional.binary_cross_entropy_with_logits,
    "softmax_cross_entropy": partial(functional.cross_entropy, soft_label=True),
}


class Loss(Module[Options]):
    def differentiable(self, inputs: Tensors) -> list[str]:
        return ["y"]

    def __call__(self, inputs: Values, training: bool) -> Values:
        return {"loss": LOSSES[self.node.op](inputs["y"], inputs["label"])}
