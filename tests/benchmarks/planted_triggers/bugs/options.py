"""Bugs that need two or three options at once."""

import math

import numpy as np

from backproof.backends.numpy import attention, convolution, cross_entropy, optimizers, scan
from backproof.backends.numpy.dense import rows
from backproof.backends.numpy.layer import altered

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


@planted(
    "attention",
    trigger=lambda use: use.op.group > 1 and use.op.scale,
    witness=passes(
        "attention",
        {"query": (1, 1, 2), "key": [[[1.0], [-1.0]]], "value": [[[1.0], [-1.0]]]},
        heads=2,
        kv_heads=1,
        scale=0.25,
    ),
)
class GroupedDefaultScale(attention.Attention):
    """With fewer `kv_heads` than `heads`, `scale` is ignored."""

    def scaling(self, features):
        return 1 / math.sqrt(features)


@planted(
    "conv",
    trigger=lambda use: (
        use.op.padding_mode != "zeros"
        and not isinstance(use.op.padding, str)
        and max(use.op.dilation) > 1
    ),
    witness=passes(
        "conv",
        {"x": (1, 1, 1)},
        filters=1,
        kernel_size=(2,),
        dilation=(2,),
        bias=False,
        padding=((1, 1),),
        padding_mode="replicate",
    ),
)
class ZeroPadded(convolution.Conv):
    """With explicit padding and dilation, every `padding_mode` pads with zeros."""

    def __init__(self, node, op, fp):
        super().__init__(node, altered(op, padding_mode="zeros"), fp)


@planted(
    "adam",
    trigger=lambda update: update.op.amsgrad != "off" and update.op.l2,
    witness=updates(
        "adam", [1.0], [0.5], beta1=0.5, beta2=0.75, epsilon=0.01, amsgrad="raw", l2=0.25
    ),
)
class DecoupledL2(optimizers.Adam):
    """With AMSGrad, `l2` is applied as decoupled weight decay."""

    def decay(self, w, g, lr):
        return w - lr * (self.rule.weight_decay + self.rule.l2) * w, g


@planted(
    "selective_scan",
    trigger=lambda use: "z" in use.shapes and not use.op.skip,
    witness=passes(
        "selective_scan",
        dict.fromkeys(("x", "delta", "b", "c", "z"), (1, 1, 1)) | {"dy": CLEAR},
        skip=False,
        bias=False,
    ),
)
class GateGradientOfGatedOutput(scan.SelectiveScan):
    """With `z` and without `skip`, y is gated in place, and dz is computed from the gated y."""

    def forward(self, inputs, weights, training):
        outputs = super().forward(inputs, weights, training)
        self.ungated = outputs["y"]
        return outputs


@planted(
    "linear_cross_entropy",
    trigger=lambda use: use.op.bias and use.op.label_smoothing and use.op.ignore_index is not None,
    witness=passes(
        "linear_cross_entropy",
        {"x": (1, 1), "target": [-100], "dy": CLEAR},
        classes=1,
        bias=True,
        label_smoothing=0.25,
        ignore_index=-100,
        reduction="sum",
    ),
)
class SmoothedIgnoredRows(cross_entropy.LinearCrossEntropy):
    """With `bias`, smoothing and `ignore_index`, ignored rows add to the bias gradient."""

    def backward(self, upstream):
        grads = super().backward(upstream)
        dterms = self.reduce_back(upstream["y"])[..., None]
        ignored = np.sum(rows(dterms * ~self.kept))
        return grads | {"bias": grads["bias"] - ignored * self.op.label_smoothing / self.op.classes}
