"""MultiHeadAttention as its four projections around one node."""

import math
from collections.abc import Callable
from typing import Any

from backproof_gen.keras_models.graph import Graph, Lacking, Value
from backproof_gen.keras_models.layers import affine, affine_weights


def multi_head_attention(
    graph: Graph,
    layer: Any,
    query: Value,
    value: Value,
    key: Value | None = None,
    use_causal_mask: bool = False,
) -> Value:
    given = {"query": query, "key": key or value, "value": value}
    for x in given.values():
        x.require_unmasked()
    config = layer.get_config()
    for option in ("use_gate", "sliding_window"):
        if config.get(option):
            graph.lack(option)
    if any(len(x.shape) != 3 for x in given.values()) or len(layer.output_dense.kernel.shape) != 3:
        raise Lacking("inputs or an output that are not [batch, time, features]")

    def project(part: str, x: Value, features: int) -> Value:
        inner = getattr(layer, f"{part}_dense")
        weights = affine_weights(inner._kernel, inner.bias, features, -1)
        units = math.prod(inner.kernel.shape) // features
        return affine(graph, f"{layer.name}_{part}", "dense", x, weights, units=units)

    inputs = {part: project(part, x, x.shape[-1] or 0) for part, x in given.items()}
    if layer.dropout:
        y = _with_dropout(graph, layer, inputs, use_causal_mask)
    else:
        options = {"heads": layer.num_heads, "causal": use_causal_mask}
        if use_causal_mask and given["key"].source != query.source:
            options["alignment"] = "top_left"
        y = graph.add(layer.name, "attention", inputs, **options)
    return project("output", y, layer.num_heads * layer.value_dim)


def _with_dropout(graph: Graph, layer: Any, inputs: dict[str, Value], causal: bool) -> Value:
    """The attention op drops no probabilities, so this spells it out, as Keras then does."""
    if causal:
        raise Lacking("dropout together with use_causal_mask")

    def add(part: str, op: str, x: Value, **options: Any) -> Value:
        return graph.add(f"{layer.name}_{part}", op, {"x": x}, **options)

    def product(part: str, x: Value, other: Value) -> Value:
        return graph.add(f"{layer.name}_{part}", "matmul", {"x": x, "other": other})

    def heads(part: str, width: int, order: list[int]) -> Value:
        x = add(f"{part}_heads", "reshape", inputs[part], shape=[None, -1, layer.num_heads, width])
        return add(f"{part}_transposed", "transpose", x, permutation=order)

    query = heads("query", layer.key_dim, [0, 2, 1, 3])
    query = graph.with_constant(f"{layer.name}_scaled", "multiply", query, layer.key_dim**-0.5)
    scores = product("scores", query, heads("key", layer.key_dim, [0, 2, 3, 1]))
    p = add("softmax", "softmax", scores)
    p = add("dropout", "dropout", p, rate=float(layer.dropout))
    y = product("attended", p, heads("value", layer.value_dim, [0, 2, 1, 3]))
    y = add("transposed", "transpose", y, permutation=[0, 2, 1, 3])
    return add("joined", "reshape", y, shape=[None, -1, layer.num_heads * layer.value_dim])


LAYERS: dict[str, Callable[..., Any]] = {"MultiHeadAttention": multi_head_attention}
