"""Put an ONNX model together node by node."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from backproof.tensors.arrays import Array, Tensors


class Builder:
    """Values are known by name. The empty name is an optional input that is left out."""

    def __init__(self, inputs: Tensors) -> None:
        self.inputs = inputs
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.names = (f"value{number}" for number in count())

    def add(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add a node with one output. An array among its inputs becomes an initializer."""
        return self.add_many(op, 1, *inputs, **attributes)[0]

    def add_many(self, op: str, outputs: int, *inputs: str | Array, **attributes: Any) -> list[str]:
        sources = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, sources, names, **attributes))
        return names

    def constant(self, array: Array) -> str:
        name = next(self.names)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        """A 0 keeps the size of that axis."""
        return self.add("Reshape", value, np.array(shape, np.int64))

    def slice(self, value: str, start: int, stop: int, step: int = 1) -> str:
        """Slice the first axis."""
        return self.add("Slice", value, *(np.array([n], np.int64) for n in (start, stop, 0, step)))

    def model(self, outputs: Mapping[str, str], opset: int) -> bytes:
        """Sizes stay open, so that one session serves steps of different lengths."""
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
            )
            for name, array in self.inputs.items()
        ]
        named = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes + named, "layer", inputs, results, self.constants)
        # The onnx package may default to a newer IR version than the runtime reads.
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
        serialized: bytes = model.SerializeToString()
        return serialized
