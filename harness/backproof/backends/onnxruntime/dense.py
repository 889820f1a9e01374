"""Dense layers, as `MatMul`, `Add` and an activation, and the look-up, as `Gather`."""

from backproof.backends.onnxruntime.activations import activate
from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer
from backproof.ops import dense, vocabulary
from backproof.tensors.arrays import Array, Tensors


class Dense(OnnxLayer[dense.Dense]):
    def kernel(self, graph: Builder, weights: Tensors) -> Array | str:
        return weights["kernel"]

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        y = graph.add("MatMul", "x", self.kernel(graph, weights))
        if self.op.bias:
            y = graph.add("Add", y, weights["bias"])
        return {"y": activate(graph, y, self.op.activation)}


class WeightNormDense(Dense):
    def kernel(self, graph: Builder, weights: Tensors) -> str:
        unit = graph.add("LpNormalization", weights["direction"], axis=0, p=2)
        return graph.add("Mul", unit, weights["gain"])


class Embedding(OnnxLayer[vocabulary.Embedding]):
    """`sparse`, and a padding row that is output as stored, change only the gradient."""

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        table, padding = weights["table"].copy(), self.op.padding_index
        if padding is not None and self.op.padding_output == "zeros":
            table[padding] = 0
        return {"y": graph.add("Gather", table, "indices")}
