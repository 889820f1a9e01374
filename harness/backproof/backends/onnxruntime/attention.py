"""Attention, as ONNX's `Attention`, and pair scores, as `Einsum`."""

import numpy as np

from backproof.backends.onnxruntime.builder import Builder
from backproof.backends.onnxruntime.layer import OnnxLayer
from backproof.tensors.arrays import Tensors


class Attention(OnnxLayer):
    opset = 23
    sized = True

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        inputs = ["query", "key", "value"]
        if "lengths" in graph.inputs:
            queries, keys = (graph.inputs[name].shape[1] for name in inputs[:2])
            positions = np.tile(np.arange(keys, dtype=np.int64), (queries, 1))
            inputs.append(graph.add("Less", positions, graph.reshape("lengths", [0, 1, 1, 1])))
        heads = dict.fromkeys(("q_num_heads", "kv_num_heads"), self.options["heads"])
        causal = int(self.options["causal"])
        return {"y": graph.add("Attention", *inputs, is_causal=causal, **heads)}


class Biaffine(OnnxLayer):
    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        last, one = np.array([0, 0, 0, 0, 0, 1], np.int64), np.ones((), self.dtype)
        x, other = (
            graph.add("Pad", name, last, one) if self.options[f"{name}_bias"] else name
            for name in ("x", "other")
        )
        return {"y": graph.add("Einsum", x, weights["kernel"], other, equation="bti,uij,bsj->buts")}
