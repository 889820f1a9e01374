"""Where a case's tensors live."""

import torch

from backproof.backends.torch.tensors import to_array, to_tensor
from backproof.tensors.arrays import Array


class Site:
    """One device. On a mesh, a tensor's name in the case decides how it is split."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def put(self, array: Array, name: str) -> torch.Tensor:
        return to_tensor(array, self.device)

    def get(self, tensor: torch.Tensor) -> Array:
        return to_array(tensor)
