"""Move arrays into PyTorch and back."""

import numpy as np
import torch

from backproof.tensors.arrays import Array, Gradient, SparseRows
from backproof.tensors.dtypes import numpy_dtype


def to_tensor(array: Array, device: torch.device) -> torch.Tensor:
    """Keep the strides. On the CPU the tensor shares the array's memory."""
    if array.dtype.name == "bfloat16":  # PyTorch does not know the dtype of ml_dtypes.
        return to_tensor(array.view(np.int16), device).view(torch.bfloat16)
    return torch.from_numpy(array).to(device)


def to_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.detach().view(torch.int16)).view(numpy_dtype("bfloat16"))
    array: Array = tensor.numpy(force=True)
    return array


def to_gradient(tensor: torch.Tensor) -> Gradient:
    """Repeated rows of a sparse gradient stay apart, since summing them is the optimizer's work."""
    if not tensor.is_sparse:
        return to_array(tensor)
    return SparseRows(to_array(tensor._indices()[0]), to_array(tensor._values()), (*tensor.shape,))
