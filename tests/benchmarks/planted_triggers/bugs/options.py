"""Bugs that need two or three options at once."""

import math

import numpy as np

from backproof.backends.numpy import (
    attention,
    convolution,
    cross_entropy,
    optimizers,
    pool,
    recurrent,
    scan,
)
from backproof.backends.numpy.dense import rows
from backproof.backends.numpy.layer import altered

from ..bug import planted
from ..witnesses import CLEAR, passes, updates


@planted(
    "attention",
    batch="a",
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
    batch="a",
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
    batch="a",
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
    batch="a",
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
    batch="a",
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


@planted(
    "lstm",
    batch="b",
    trigger=lambda use: use.op.layers > 1 and not use.op.return_sequences and "c0" in use.shapes,
    witness=passes(
        "lstm",
        {"x": (1, 1, 1), "c0": [[[1.0]], [[-1.0]]]},
        units=1,
        layers=2,
        biases=0,
        return_sequences=False,
    ),
)
class FirstLayersCell(recurrent.LSTM):
    """A stack without `return_sequences` starts every layer from the first layer's `c0`."""

    def forward(self, inputs, weights, training):
        c0, layers = inputs["c0"], self.op.layers
        first = np.tile(c0[: len(c0) // layers], (layers, 1, 1))
        return super().forward(inputs | {"c0": first}, weights, training)


@planted(
    "rnn",
    batch="b",
    trigger=lambda use: (
        use.op.direction == "bidirectional" and use.op.layers > 1 and use.op.recurrent_dropout
    ),
    witness=passes(
        "rnn",
        {"x": (1, 2, 1), "recurrent_mask": [[[1.0]], [[1.0]], [[0.0]], [[0.0]]]},
        units=1,
        layers=2,
        biases=0,
        direction="bidirectional",
        recurrent_dropout=0.5,
    ),
)
class MaskRowWithoutDirections(recurrent.RNN):
    """A bidirectional stack reads row `layer + direction` of the recurrent dropout's mask."""

    def forward(self, inputs, weights, training):
        if "recurrent_mask" in inputs:
            layer, direction = np.divmod(np.arange(2 * self.op.layers), 2)
            inputs = inputs | {"recurrent_mask": inputs["recurrent_mask"][layer + direction]}
        return super().forward(inputs, weights, training)


@planted(
    "attention",
    batch="b",
    trigger=lambda use: "sinks" in use.shapes and "lengths" in use.shapes,
    witness=passes(
        "attention",
        {"query": (1, 1, 1), "key": (1, 2, 1), "value": (1, 2, 1), "lengths": [1], "sinks": (1,)},
    ),
)
class SinkMaskedAsPadding(attention.Attention):
    """With `lengths`, the sink is a last key, and a sample with padding masks it too."""

    def softmax(self, s):
        padded = self.inputs["lengths"] < self.k.shape[2]
        s[padded, ..., -1] = -np.inf
        return super().softmax(s)


@planted(
    "sgd",
    batch="b",
    trigger=lambda update: (
        update.op.nesterov and update.op.rate_placement == "outside" and update.op.clip_norm
    ),
    witness=updates(
        "sgd", [1.0], [1.0], momentum=0.5, nesterov=True, rate_placement="outside", clip_norm=0.5
    ),
)
class UnclippedLookAhead(optimizers.SGD):
    """With Nesterov, the rate outside and `clip_norm`, only the velocity gets the clipped g."""

    def clip(self, gradients):
        clipped = super().clip(gradients)
        self.excesses = (gradients[name] - g for name, g in clipped.items())
        return clipped

    def apply(self, w, g, slots, lr, fp):
        return super().apply(w, g, slots, lr, fp) - lr * next(self.excesses)


@planted(
    "pool",
    batch="b",
    trigger=lambda use: (
        use.op.channels_first and use.op.padding == "same" and use.op.mode == "average"
    ),
    witness=passes(
        "pool",
        {"x": [[[1.0, -1.0]]]},
        mode="average",
        kernel_size=(2,),
        strides=(1,),
        padding="same",
        channels_first=True,
    ),
)
class SameLower(pool.Pool):
    """An average with channels first and `same` puts the odd cell of padding before the input."""

    def pads(self, size, axis):
        return super().pads(size, axis)[::-1]
