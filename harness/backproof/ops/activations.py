"""The activations that ops accept."""

from typing import Literal, TypeAlias

Activation: TypeAlias = Literal[
    "linear", "tanh", "sigmoid", "relu", "softsign", "hard_sigmoid", "hard_sigmoid_fifth"
]

EQUATIONS = {
    "linear": "z",
    "tanh": "tanh(z)",
    "sigmoid": "1 / (1 + exp(-z))",
    "relu": "max(z, 0)",
    "softsign": "z / (1 + abs(z))",
    "hard_sigmoid": "clip(z / 6 + 0.5, 0, 1), as in Keras 3 and PyTorch",
    "hard_sigmoid_fifth": "clip(z / 5 + 0.5, 0, 1), as in Keras 2 and ONNX",
}
