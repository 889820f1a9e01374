"""Run a node's ONNX graph in an inference session."""

from typing import Generic

import onnxruntime

from backproof.backends.onnxruntime.builder import Builder
from backproof.interface.op_backend import Layer
from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops.declaration import O
from backproof.tensors.arrays import Tensors


class OnnxLayer(Layer, Generic[O]):
    """Weights are initializers, as in an exported model, so the runtime packs them in advance.

    They never change, since a forward backend is judged only up to the first update.
    """

    opset = 22
    sized = False
    """Whether the graph depends on its inputs' sizes, so that new sizes need a new session."""

    def __init__(self, node: Node, dtype: str) -> None:
        super().__init__(node, dtype)
        self.op: O = op_of(node)
        self.sessions: dict[object, onnxruntime.InferenceSession] = {}

    def build(self, graph: Builder, weights: Tensors, training: bool) -> dict[str, str]:
        """Add the op's nodes, and return the value that holds each output."""
        raise NotImplementedError

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        shapes = {name: x.shape if self.sized else x.ndim for name, x in inputs.items()}
        signature = (training, frozenset(shapes.items()))
        if signature not in self.sessions:
            graph = Builder(inputs)
            outputs = self.build(graph, weights, training)
            self.sessions[signature] = _start(graph.model(outputs, self.opset))
        session = self.sessions[signature]
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))


def _start(model: bytes) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    # Starting a thread pool for each session would take longer than the case.
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
