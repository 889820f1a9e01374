"""The table look-up, on `torch.nn.Embedding`."""

import torch

from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.ops import vocabulary as ops
from backproof.system.errors import Unsupported


class Embedding(TorchLayer):
    op: ops.Embedding
    layouts = {"table": Layout("weight", (0, 1))}

    def build(self, weights: Values) -> torch.nn.Module:
        if self.op.padding_output != "stored":
            raise Unsupported("PyTorch's Embedding outputs the stored padding row")
        return torch.nn.Embedding(
            *weights["table"].shape,
            padding_idx=self.op.padding_index,
            sparse=self.op.sparse,
            **self.factory,
        )

    def call(self, inputs: Values) -> Values:
        return {"y": self.module(inputs["indices"])}
