"""The losses with a term for each element, on `torch.nn.functional`."""

from functools import partial

from torch.nn import functional

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.ops import pointwise_losses as ops


class BinaryCrossEntropy(TorchLayer):
    op: ops.BinaryCrossEntropy

    def call(self, inputs: Values) -> Values:
        s, target = self.op.label_smoothing, inputs["target"]
        y = functional.binary_cross_entropy_with_logits(
            inputs["x"],
            target * (1 - s) + s / 2 if s else target,
            pos_weight=inputs.get("pos_weight"),
            reduction=self.op.reduction,
        )
        return {"y": y}


class KLDivergence(TorchLayer):
    op: ops.KLDivergence

    def call(self, inputs: Values) -> Values:
        # PyTorch warns against its own `mean`, which it means to turn into `batchmean`.
        reduction = "none" if self.op.reduction == "mean" else self.op.reduction
        y = functional.kl_div(
            inputs["x"], inputs["target"], reduction=reduction, log_target=self.op.log_target
        )
        return {"y": y.mean() if self.op.reduction == "mean" else y}


class RegressionLoss(TorchLayer):
    op: ops.RegressionLoss

    def call(self, inputs: Values) -> Values:
        loss = {
            "mse": functional.mse_loss,
            "mae": functional.l1_loss,
            "huber": partial(functional.huber_loss, delta=self.op.delta),
            "smooth_l1": partial(functional.smooth_l1_loss, beta=self.op.delta),
        }[self.op.function]
        return {"y": loss(inputs["x"], inputs["target"], reduction=self.op.reduction)}
