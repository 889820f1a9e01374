"""Cross-entropy on integer targets, alone and behind a dense layer."""

import numpy as np

from backproof.backends.numpy.dense import rows
from backproof.backends.numpy.losses import Reduced
from backproof.ops import cross_entropy
from backproof.tensors.arrays import Array, Tensors


class CrossEntropy(Reduced[cross_entropy.CrossEntropy]):
    """term = -sum(q * log(p)), where `q` is the smoothed and weighted target of a row."""

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp, x, target = self.fp, inputs["x"], inputs["target"]
        self.w = inputs.get("class_weights", np.ones(x.shape[-1], x.dtype))
        self.kept = np.asarray(target != self.op.ignore_index)[..., None]
        self.one_hot = (target[..., None] == np.arange(x.shape[-1])) & self.kept
        self.target_weight = (self.one_hot * self.w).sum(-1, keepdims=True)
        self.q = self.weighted_targets()
        self.log_p = fp.round(x - self.logsumexp(x))
        return {"y": self.reduce(-fp.sum(self.q * self.log_p, -1))}

    def weighted_targets(self) -> Array:
        s, classes = self.op.label_smoothing, len(self.w)
        w = self.w * self.kept if self.op.weighting == "classes" else self.target_weight
        return self.fp.round(w * (1 - s) * self.one_hot + w * (s / classes))

    def logsumexp(self, x: Array) -> Array:
        fp, largest = self.fp, x.max(-1, keepdims=True)
        return fp.round(largest + fp.log(fp.sum(fp.exp(x - largest), -1))[..., None])

    def mean_denominator(self) -> Array | int:
        if self.op.weighting == "classes":
            return self.fp.sum(self.target_weight.ravel())
        return int(self.kept.sum())

    def backward(self, upstream: Tensors) -> Tensors:
        dterms = self.reduce_back(upstream["y"])[..., None]
        return {"x": self.fp.round(dterms * self.slopes(self.fp.exp(self.log_p)))}

    def slopes(self, p: Array) -> Array:
        """d term / d x. Without class weights, a kept row of `q` sums to 1."""
        return self.fp.round(p * self.fp.sum(self.q, -1)[..., None] - self.q)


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


TABLE = {"cross_entropy": CrossEntropy, "linear_cross_entropy": LinearCrossEntropy}
