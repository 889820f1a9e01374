"""The losses, on `torch.nn.functional`."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch.nn import functional

TorchLoss: TypeAlias = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def differentiate(
    function: TorchLoss, y: torch.Tensor, label: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    loss = function(y.requires_grad_(), label)
    loss.backward()
    return loss, y.grad


def softmax_cross_entropy(y: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """PyTorch wants the classes on the second axis."""
    classes = y.shape[-1]
    return functional.cross_entropy(y.reshape(-1, classes), label.reshape(-1, classes))
