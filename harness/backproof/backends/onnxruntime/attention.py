"""Attention, as ONNX's `Attention`, and pair scores, as `Einsum`."""

import numpy as np

from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer
from backproof.ops import attention
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Tensors


class Attention(OnnxLayer[attention.Attention]):
    opset = 23
    sized = True

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        if not graph.inputs["query"].size:
            raise Unsupported("ONNX Runtime's Attention needs a sample and a query")
        inputs = ["query", "key", "value"]
        if "lengths" in graph.inputs:
            queries, keys = (graph.inputs[name].shape[1] for name in inputs[:2])
            positions = np.tile(np.arange(keys, dtype=np.int64), (queries, 1))
            inputs.append(graph.add("Less", positions, graph.reshape("lengths", [0, 1, 1, 1])))
        heads = dict.fromkeys(("q_num_heads", "kv_num_heads"), self.op.heads)
        causal = int(self.op.causal)
        return {"y": graph.add("Attention", *inputs, is_causal=causal, **heads)}


class Biaffine(OnnxLayer[attention.Biaffine]):
    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        last, one = np.array([0, 0, 0, 0, 0, 1], np.int64), np.ones((), self.dtype)
        x = graph.add("Pad", "x", last, one) if self.op.x_bias else "x"
        other = graph.add("Pad", "other", last, one) if self.op.other_bias else "other"
        return {"y": graph.add("Einsum", x, weights["kernel"], other, equation="bti,uij,bsj->buts")}
