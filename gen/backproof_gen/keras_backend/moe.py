"""The mixture of experts, composed from `keras.ops`."""

import math

from backproof.ops.moe import MoE
from backproof_gen.keras_backend.framework import Named, ops


def moe(op: MoE, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    """Every expert sees every token, with a gate of zero where it was not chosen."""
    tokens = math.prod(inputs["x"].shape[:-1])
    x = ops.reshape(inputs["x"], (tokens, inputs["x"].shape[-1]))
    p = ops.softmax(ops.matmul(x, weights["router"]))
    chosen = inputs["choices"] if "choices" in inputs else ops.top_k(p, op.top_k)[1]
    chosen = ops.reshape(ops.cast(chosen, "int32"), (tokens, op.top_k, 1))
    times = ops.sum(ops.cast(ops.equal(chosen, ops.arange(op.experts, dtype="int32")), dtype), 1)
    gates = p * times
    if op.renormalize:
        gates = gates / ops.sum(gates, -1, keepdims=True)
    hidden = ops.silu(ops.einsum("tf,efu->teu", x, weights["gate_kernel"]))
    hidden = hidden * ops.einsum("tf,efu->teu", x, weights["up_kernel"])
    y = ops.einsum("teu,euf->tf", hidden * ops.expand_dims(gates, -1), weights["down_kernel"])
    load = ops.sum(times, 0) / (tokens * op.top_k if op.balance_over == "assignments" else tokens)
    balance_loss = ops.sum(p * load) * (op.experts / tokens)
    return {"y": ops.reshape(y, inputs["x"].shape), "balance_loss": balance_loss}
