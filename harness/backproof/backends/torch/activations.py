"""PyTorch's activation modules."""

import torch

from backproof.system.errors import Unsupported

MODULES = {
    "linear": torch.nn.Identity,
    "tanh": torch.nn.Tanh,
    "sigmoid": torch.nn.Sigmoid,
    "relu": torch.nn.ReLU,
    "softsign": torch.nn.Softsign,
    "hard_sigmoid": torch.nn.Hardsigmoid,
}


def activation(name: str) -> torch.nn.Module:
    if name not in MODULES:
        raise Unsupported(f"PyTorch has no {name} activation")
    return MODULES[name]()
