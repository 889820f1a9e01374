"""Each activation's name and parameters in ONNX."""

from backproof.backends.onnxruntime.builder import Builder

ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "linear": ("Affine", {"alpha": 1.0, "beta": 0.0}),
    "tanh": ("Tanh", {}),
    "sigmoid": ("Sigmoid", {}),
    "relu": ("Relu", {}),
    "softsign": ("Softsign", {}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    "hard_sigmoid_fifth": ("HardSigmoid", {"alpha": 0.2, "beta": 0.5}),
}
"""`Affine` exists only inside the recurrent ops. The others are ops too."""


def activate(graph: Builder, value: str, name: str) -> str:
    op, parameters = ACTIVATIONS[name]
    return value if name == "linear" else graph.add(op, value, **parameters)
