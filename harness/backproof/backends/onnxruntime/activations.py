"""Each activation's name and parameters in ONNX."""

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
