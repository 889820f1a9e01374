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


def to_view(array: Array, device: torch.device) -> torch.Tensor:
    """Also keep gaps and zero strides, which a move to another device would close."""
    tensor = to_tensor(array, torch.device("cpu"))
    if device.type == "cpu" or not array.size:
        return tensor.to(device)
    span = 1 + sum((n - 1) * stride for n, stride in zip(array.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).to(device).as_strided(array.shape, tensor.stride())


def to_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.detach().view(torch.int16)).view(numpy_dtype("bfloat16"))
    array: Array = tensor.numpy(force=True)
    return array


def to_gradient(tensor: torch.Tensor | SparseRows) -> Gradient:
    """Repeated rows of a sparse gradient stay apart, since summing them is the optimizer's work."""
    if isinstance(tensor, SparseRows):  # as a case gives it
        return tensor
    if not tensor.is_sparse:
        return to_array(tensor)
    return SparseRows(to_array(tensor._indices()[0]), to_array(tensor._values()), (*tensor.shape,))


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    """`torch.promote_types` would enter a trace as an op that `torch.compile` refuses."""
    return torch.float64 if dtype == torch.float64 else torch.float32
