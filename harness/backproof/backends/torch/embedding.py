"""The table look-up, on `torch.nn.Embedding`."""

import torch

from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Tensors


class Embedding(TorchLayer):
    layouts = {"table": Layout("weight", (0, 1))}

    def build(self, weights: Tensors) -> torch.nn.Module:
        if self.options["padding_output"] != "stored":
            raise Unsupported("PyTorch's Embedding outputs the stored padding row")
        return torch.nn.Embedding(
            *weights["table"].shape,
            padding_idx=self.options["padding_index"],
            sparse=self.options["sparse"],
            **self.factory,
        )

    def call(self, inputs: Values) -> Values:
        return {"y": self.module(inputs["indices"])}
