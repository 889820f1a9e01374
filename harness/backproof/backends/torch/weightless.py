"""The small ops without weights."""

import torch

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.ops import weightless as ops


class Dropout(TorchLayer):
    """PyTorch's own dropout draws its mask, so the given one is multiplied in."""

    op: ops.Dropout

    def call(self, inputs: Values) -> Values:
        if not self.module.training:
            return {"y": inputs["x"]}
        return {"y": inputs["x"] * inputs["mask"] / (1 - self.op.rate)}


class PositionalEncoding(TorchLayer):
    """PyTorch has no such module. Its users add a constant table."""

    op: ops.PositionalEncoding

    def call(self, inputs: Values) -> Values:
        x = inputs["x"]
        _, steps, features = x.shape
        exponents = torch.arange(0, features, 2, dtype=torch.float64) / features
        angles = torch.arange(steps)[:, None] / self.op.base**exponents
        table = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :features]
        # Rounded before it moves, since not every device has float64.
        return {"y": x + table.to(x.dtype).to(self.device)}


class Add(TorchLayer):
    def call(self, inputs: Values) -> Values:
        return {"y": inputs["x"] + inputs["other"]}


class Concat(TorchLayer):
    def call(self, inputs: Values) -> Values:
        return {"y": torch.cat([inputs["x"], inputs["other"]], dim=-1)}


class Reshape(TorchLayer):
    op: ops.Reshape

    def call(self, inputs: Values) -> Values:
        return {"y": inputs["x"].reshape(self.op.shape)}
