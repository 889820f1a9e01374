"""Arithmetic, products, reductions and views, from PyTorch's functions."""

import torch

from backproof.backends.torch.layer import TorchLayer, Values
from backproof.ops import elementwise, views
from backproof.system.errors import Unsupported


class Unary(TorchLayer):
    op: elementwise.Unary

    def build(self, weights: Values) -> torch.nn.Module:
        if self.op.slope_at_zero == "right":
            raise Unsupported("PyTorch's abs has the slope 0 at 0")
        return super().build(weights)

    def call(self, inputs: Values) -> Values:
        x, name = inputs["x"], self.op.function
        if name == "power":
            return {"y": torch.pow(x, self.op.exponent)}
        return {"y": getattr(torch, "neg" if name == "negate" else name)(x)}


class Binary(TorchLayer):
    op: elementwise.Binary

    def call(self, inputs: Values) -> Values:
        function = torch.pow if self.op.function == "power" else getattr(torch, self.op.function)
        return {"y": function(inputs["x"], inputs["other"])}


class Matmul(TorchLayer):
    def call(self, inputs: Values) -> Values:
        return {"y": torch.matmul(inputs["x"], inputs["other"])}


class Reduce(TorchLayer):
    op: elementwise.Reduce

    def call(self, inputs: Values) -> Values:
        x, op = inputs["x"], self.op
        if op.ties == "shared":
            function = torch.amax if op.function == "max" else getattr(torch, op.function)
            return {"y": function(x, op.reduced_axes or op.over(x.ndim), op.keepdims)}
        # `max` takes one axis. From the last to the first, it finds the first in row-major order.
        for axis in reversed(op.over(x.ndim)):
            x = torch.max(x, axis, op.keepdims).values
        return {"y": x}


class Slice(TorchLayer):
    op: views.Slice

    def build(self, weights: Values) -> torch.nn.Module:
        if self.op.step < 0:
            raise Unsupported("PyTorch's slices have no negative step")
        return super().build(weights)

    def call(self, inputs: Values) -> Values:
        return {"y": inputs["x"][self.op.index(inputs["x"].ndim)]}


class Transpose(TorchLayer):
    op: views.Transpose

    def call(self, inputs: Values) -> Values:
        return {"y": inputs["x"].permute(self.op.permutation)}
