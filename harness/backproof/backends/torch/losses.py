"""The losses, on `torch.nn.functional`."""

from collections.abc import Callable

import torch
from torch.nn import functional

from backproof.backends.torch.tensors import to_array, to_tensor
from backproof.tensors.arrays import Array


class TorchLoss:
    def __init__(self, function: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> None:
        self.function = function

    def __call__(self, y: Array, label: Array, device: torch.device) -> tuple[Array, Array]:
        loss, dy = self.differentiate(to_tensor(y, device), to_tensor(label, device))
        return to_array(loss), to_array(dy)

    def differentiate(
        self, y: torch.Tensor, label: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        loss = self.function(y.requires_grad_(), label)
        loss.backward()
        return loss, y.grad


mse = TorchLoss(functional.mse_loss)
sigmoid_cross_entropy = TorchLoss(functional.binary_cross_entropy_with_logits)


@TorchLoss
def softmax_cross_entropy(y: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """PyTorch wants the classes on the second axis."""
    classes = y.shape[-1]
    return functional.cross_entropy(y.reshape(-1, classes), label.reshape(-1, classes))
