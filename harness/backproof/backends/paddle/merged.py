"""Momentum for all the weights in one call of the `merged_momentum` kernel."""

from typing import Any

import paddle

from backproof.backends.paddle.dynamic import DynamicUpdater
from backproof.ops.optimizers import SGD


class MergedUpdater(DynamicUpdater):
    rule: SGD

    def build(self, parameters: list[Any]) -> Any:
        self.recipe.arguments["use_multi_tensor"] = True
        return super().build(parameters)

    def apply(self) -> None:
        if self.dtype == "float64":
            with paddle.no_grad():
                self.call_kernel()
        else:
            super().apply()

    def call_kernel(self) -> None:
        """Make the call that `Momentum` would, since it refuses the float64 that the kernel has."""
        parameters = list(self.parameters.values())
        pairs = [(parameter, parameter.grad) for parameter in parameters]
        if clip := self.recipe.arguments["grad_clip"]:
            pairs = clip(pairs)
        count = len(parameters)
        paddle._C_ops.merged_momentum_(
            parameters,
            [gradient for _, gradient in pairs],
            [self.recipe.accumulators(self.built, p)["velocity"] for p in parameters],
            [paddle.full([], self.built.get_lr(), self.dtype)] * count,
            None,  # master_param
            self.rule.momentum,
            self.rule.nesterov,
            ["l2_decay" if self.rule.l2 else ""] * count,
            [self.rule.l2] * count,
            False,  # multi_precision
            self.rule.rescale,
        )
