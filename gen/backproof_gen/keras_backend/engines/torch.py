"""PyTorch beneath Keras."""

from typing import Any

import keras
import torch

from backproof.tensors.arrays import Array
from backproof_gen.keras_backend.engines import Engine, Named, Pass, Tensor


class TorchEngine(Engine):
    version = f"PyTorch {torch.__version__}"

    def scope(self, dtype: str) -> Any:
        return keras.device("cpu")

    def tensor(self, value: Array) -> Tensor:
        return keras.ops.convert_to_tensor(value, value.dtype.name)

    def copy(self, tensor: Tensor) -> Tensor:
        return tensor.clone()

    def differentiate(self, forward: Pass) -> tuple[Named, Named]:
        watched: Named = {}

        def watch(name: str, tensor: Tensor) -> Tensor:
            watched[name] = tensor if tensor.requires_grad else tensor.detach().requires_grad_()
            return watched[name]

        terms, tensors = forward(watch)
        gradients = torch.autograd.grad(terms, list(watched.values()), materialize_grads=True)
        return tensors, dict(zip(watched, gradients, strict=True))


ENGINE = TorchEngine()
