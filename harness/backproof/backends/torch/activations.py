"""PyTorch's activation modules, and the ops that apply one alone."""

from collections.abc import Callable
from functools import partial

import torch

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.ops import activations as ops
from backproof.system.errors import Unsupported

SOFTPLUS_THRESHOLD = 40
"""Above it, softplus is the identity. The default of 20 is exact only to float32's precision."""

MODULES: dict[str, Callable[[], torch.nn.Module]] = {
    "linear": torch.nn.Identity,
    "tanh": torch.nn.Tanh,
    "sigmoid": torch.nn.Sigmoid,
    "relu": torch.nn.ReLU,
    "softsign": torch.nn.Softsign,
    "hard_sigmoid": torch.nn.Hardsigmoid,
    "gelu": torch.nn.GELU,
    "gelu_tanh": partial(torch.nn.GELU, approximate="tanh"),
    "silu": torch.nn.SiLU,
    "softplus": partial(torch.nn.Softplus, threshold=SOFTPLUS_THRESHOLD),
    "elu": torch.nn.ELU,
    "leaky_relu": torch.nn.LeakyReLU,
}


def activation(name: str) -> torch.nn.Module:
    if name not in MODULES:
        raise Unsupported(f"PyTorch has no {name} activation")
    return MODULES[name]()


class Activate(TorchLayer):
    op: ops.Activate

    def build(self, weights: Values) -> torch.nn.Module:
        if self.op.slope_at_zero == "right":
            raise Unsupported("PyTorch's leaky ReLU has the left slope at 0")
        if self.op.function == "leaky_relu":
            return torch.nn.LeakyReLU(self.op.negative_slope)
        if self.op.function == "elu":
            return torch.nn.ELU(self.op.alpha)
        return activation(self.op.function)


class Softmax(TorchLayer):
    op: ops.Softmax

    def build(self, weights: Values) -> torch.nn.Module:
        return (torch.nn.LogSoftmax if self.op.log else torch.nn.Softmax)(self.op.axis)


class GLU(TorchLayer):
    """PyTorch has a kernel only for the sigmoid on the last half."""

    op: ops.GLU

    def build(self, weights: Values) -> torch.nn.Module:
        return activation(self.op.function)

    def call(self, inputs: Values) -> Values:
        x = inputs["x"]
        if self.op.packed == "gate_last" and self.op.function == "sigmoid":
            return {"y": torch.nn.functional.glu(x)}
        first, last = x.chunk(2, dim=-1) if self.op.packed else (x, inputs["other"])
        gate, other = (last, first) if self.op.packed == "gate_last" else (first, last)
        return {"y": self.module(gate) * other}
