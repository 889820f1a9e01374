"""The ops without weights that join layers into a model."""

import numpy as np
import paddle

from backproof.backends.paddle.module import Module, Values
from backproof.ops import weightless


class Dropout(Module[weightless.Dropout]):
    """Paddle's dropout draws its own mask, so a given one is multiplied in."""

    def __call__(self, inputs: Values, training: bool) -> Values:
        x = inputs["x"]
        if not training:
            return {"y": paddle.nn.functional.dropout(x, self.op.rate, training=False)}
        # A static program would multiply by a Python number's float32 reciprocal.
        return {"y": x * inputs["mask"] / paddle.full([], 1 - self.op.rate, x.dtype)}


class PositionalEncoding(Module[weightless.PositionalEncoding]):
    """Adds a constant table: `add_position_encoding` has other wavelengths, in another order."""

    def __call__(self, inputs: Values, training: bool) -> Values:
        x = inputs["x"]
        time, column = np.indices(tuple(x.shape)[1:])
        angles = time / self.op.base ** (column // 2 * 2 / x.shape[2])
        table = np.where(column % 2, np.cos(angles), np.sin(angles))
        return {"y": x + paddle.to_tensor(table, x.dtype)}


class Add(Module[weightless.Add]):
    def __call__(self, inputs: Values, training: bool) -> Values:
        return {"y": paddle.add(inputs["x"], inputs["other"])}


class Concat(Module[weightless.Concat]):
    def __call__(self, inputs: Values, training: bool) -> Values:
        return {"y": paddle.concat([inputs["x"], inputs["other"]], axis=-1)}


class Reshape(Module[weightless.Reshape]):
    def __call__(self, inputs: Values, training: bool) -> Values:
        return {"y": paddle.reshape(inputs["x"], list(self.op.shape))}
