"""The layers that join tensors, and arithmetic on a functional model's tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import keras
import numpy as np

from backproof_gen.keras_models.graph import Graph, Lacking, Value


def _pair(graph: Graph, name: str, function: str, x: Value, other: Value) -> Value:
    x.require_unmasked()
    other.require_unmasked()
    sizes = zip(x.shape, other.shape, strict=False)
    alike = len(x.shape) == len(other.shape) and all((a == 1) == (b == 1) for a, b in sizes)
    if function == "add" and alike:
        y = graph.add(name, "add", {"x": x, "other": other})
    else:
        y = graph.add(name, "binary", {"x": x, "other": other}, function=function)
    return replace(y, shape=x.shape if alike else ())


def _merge(graph: Graph, layer: Any, function: str, values: list[Value]) -> Value:
    """A layer gives an input that has too few axes new ones after the batch."""
    if not all(isinstance(value, Value) for value in values):
        raise Lacking("a constant operand")
    rank = max(len(value.shape) for value in values)
    widened = []
    for x in values:
        if missing := rank - len(x.shape):
            x.require_unmasked()
            if None in x.shape[1:]:
                raise Lacking("broadcasting an input with an open size")
            shape = (None, *[1] * missing, *x.shape[1:])
            x = graph.add(f"{layer.name}_widened", "reshape", {"x": x}, shape=list(shape))
            x = replace(x, shape=shape)
        widened.append(x)
    y, *others = widened
    for other in others:
        y = _pair(graph, layer.name, function, y, other)
    return y


def _arithmetic(function: str, graph: Graph, layer: Any, *given: Any) -> Value:
    """The layer takes a list; `a + b` in a functional model takes two operands."""
    if isinstance(layer, keras.Layer):
        return _merge(graph, layer, function, list(given[0]))
    x, other = given
    if isinstance(x, Value) and isinstance(other, Value):
        return _pair(graph, layer.name, function, x, other)
    value, constant, port = (x, other, "other") if isinstance(x, Value) else (other, x, "x")
    if not (isinstance(constant, Real | np.ndarray) or keras.ops.is_tensor(constant)):
        raise Lacking("an operand that is neither a tensor nor a constant")
    value.require_unmasked()
    return graph.with_constant(layer.name, function, value, constant, port)


def average(graph: Graph, layer: Any, values: list[Value]) -> Value:
    total = _merge(graph, layer, "add", list(values))
    return graph.with_constant(f"{layer.name}_mean", "divide", total, len(values))


def _reduce(function: str, graph: Graph, layer: Any, x: Value) -> Value:
    x.require_unmasked()
    axes = [axis % len(x.shape) for axis in keras.tree.flatten(layer.axis or 0)]
    if 0 in axes:
        raise Lacking("a reduction over the batch")
    options: dict[str, Any] = {"reduced_axes": axes, "keepdims": bool(layer.keepdims)}
    return graph.add(layer.name, "reduce", {"x": x}, function=function, **options)


def concatenate(graph: Graph, layer: Any, values: list[Value]) -> Value:
    """The op joins the last axis, so any other changes places with it."""
    order = list(range(len(values[0].shape)))
    order[layer.axis], order[-1] = order[-1], order[layer.axis]

    def swapped(x: Value) -> Value:
        x.require_unmasked()
        if order == sorted(order):
            return x
        return graph.add(f"{layer.name}_swapped", "transpose", {"x": x}, permutation=order)

    y, *others = map(swapped, values)
    for other in others:
        y = graph.add(layer.name, "concat", {"x": y, "other": other})
    return swapped(y)


LAYERS: dict[str, Callable[..., Any]] = {
    "Average": average,
    "Concatenate": concatenate,
    "Mean": partial(_reduce, "mean"),
    "Sum": partial(_reduce, "sum"),
    "TrueDivide": partial(_arithmetic, "divide"),
    **{n: partial(_arithmetic, n.lower()) for n in ("Add", "Subtract", "Multiply", "Divide")},
}
