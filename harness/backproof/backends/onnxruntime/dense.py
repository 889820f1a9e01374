"""The dense layer, as `MatMul`, `Add` and an activation."""

from backproof.arrays import Tensors
from backproof.backends.onnxruntime.activations import ACTIVATIONS
from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer


class Dense(OnnxLayer):
    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        y = graph.add("MatMul", "x", weights["kernel"])
        if self.options["bias"]:
            y = graph.add("Add", y, weights["bias"])
        if self.options["activation"] != "linear":
            op, parameters = ACTIVATIONS[self.options["activation"]]
            y = graph.add(op, y, **parameters)
        return {"y": y}
