"""Arithmetic, products, reductions and views, from `keras.ops`."""

from backproof.ops.elementwise import Binary, Matmul, Reduce, Unary
from backproof.ops.views import Slice, Transpose
from backproof_gen.keras_backend.framework import Named, ops


def unary(op: Unary, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    if op.slope_at_zero:  # That of `ops.abs` depends on the framework under Keras.
        return {"y": ops.where(x >= 0, x, -x) if op.slope_at_zero == "right" else x * ops.sign(x)}
    if op.function == "power":
        return {"y": ops.power(x, ops.convert_to_tensor(op.exponent, dtype))}
    return {"y": getattr(ops, "negative" if op.function == "negate" else op.function)(x)}


def binary(op: Binary, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    if op.function == "power":
        # A finite difference at a base of 0 steps to both sides of it.
        x = ops.where(x < 0, -x, x)
    return {"y": getattr(ops, op.function)(x, inputs["other"])}


def matmul(op: Matmul, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    return {"y": ops.matmul(inputs["x"], inputs["other"])}


def reduce(op: Reduce, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    if op.ties == "shared":
        axes = op.reduced_axes or None
        return {"y": getattr(ops, op.function)(x, axis=axes, keepdims=op.keepdims)}
    # From the last axis to the first, `argmax` finds the first maximum in row-major order.
    for axis in reversed(op.over(x.ndim)):
        x = ops.take_along_axis(x, ops.argmax(x, axis, keepdims=True), axis)
        x = x if op.keepdims else ops.squeeze(x, axis)
    return {"y": x}


def take_slice(op: Slice, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    if op.step > 0:
        return {"y": x[op.index(x.ndim)]}
    # On PyTorch a slice cannot go backwards.
    positions = range(x.shape[op.axis])[op.start : op.stop : op.step]
    return {"y": ops.take(x, ops.convert_to_tensor(list(positions), "int32"), op.axis)}


def transpose(op: Transpose, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    return {"y": ops.transpose(inputs["x"], op.permutation)}
