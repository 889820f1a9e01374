"""Cross-entropy on integer targets, alone and behind a dense layer."""

import numpy as np

from backproof.backends.numpy.dense import rows
from backproof.backends.numpy.losses import Reduced
from backproof.ops import cross_entropy
from backproof.tensors.arrays import Array, Tensors


class CrossEntropy(Reduced[cross_entropy.CrossEntropy]):
    """Each row's target is weighted and smoothed: `peak` on its class, and `spread` on all."""

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp, x, target = self.fp, inputs["x"], inputs["target"][..., None]
        w = inputs.get("class_weights", np.ones(x.shape[-1], x.dtype))
        self.kept = target != self.op.ignore_index
        self.one_hot = (target == np.arange(len(w))) & self.kept
        self.target_weight = (self.one_hot * w).sum(-1, keepdims=True)
        self.peak, self.spread = self.smoothed(w)
        self.log_p = fp.round(x - self.logsumexp(x))
        terms = fp.round((self.peak * np.where(self.one_hot, self.log_p, 0)).sum(-1))
        if self.op.label_smoothing:
            terms = fp.round(terms + fp.sum(self.spread * self.log_p, -1))
        return {"y": self.reduce(-terms)}

    def smoothed(self, w: Array) -> tuple[Array, Array]:
        s = self.op.label_smoothing
        each = w * self.kept if self.op.weighting == "classes" else self.target_weight
        return (1 - s) * self.target_weight, each * np.full_like(w, s / len(w))

    def logsumexp(self, x: Array) -> Array:
        fp, largest = self.fp, x.max(-1, keepdims=True)
        return fp.round(largest + fp.log(fp.sum(fp.exp(x - largest), -1))[..., None])

    def mean_denominator(self) -> Array | int:
        if self.op.weighting == "classes":
            total = self.fp.sum(self.target_weight.ravel())
            self.fp.unspecified(total)
            return total
        return int(self.kept.sum())

    def backward(self, upstream: Tensors) -> Tensors:
        dterms = self.reduce_back(upstream["y"])[..., None]
        # A kernel may round twice, but only after the loss scale in `dterms` has lifted the slopes.
        dx = self.fp.round(dterms * self.slopes(self.fp.exp(self.log_p)))
        return {"x": self.fp.round(dx)}

    def slopes(self, p: Array) -> Array:
        """d term / d x. Without class weights, the `mass` of a kept row is 1."""
        q = self.fp.round(self.peak * self.one_hot + self.spread)
        mass = self.fp.round(self.peak + self.spread.sum(-1, keepdims=True))
        return np.asarray(mass * p - q)


class LinearCrossEntropy(CrossEntropy):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.x, self.weights = inputs["x"], weights
        logits = self.fp.round(self.fp.matmul(self.x, weights["kernel"]) + weights.get("bias", 0))
        return super().forward(inputs | {"x": logits}, {}, training)

    def backward(self, upstream: Tensors) -> Tensors:
        fp, dlogits = self.fp, super().backward(upstream)["x"]
        grads = {
            "x": fp.matmul(dlogits, self.weights["kernel"].T),
            "kernel": fp.matmul(rows(self.x).T, rows(dlogits)),
        }
        if "bias" in self.weights:
            grads["bias"] = fp.sum(rows(dlogits))
        return grads
