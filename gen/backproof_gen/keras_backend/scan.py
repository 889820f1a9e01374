"""The linear recurrences, one time step after another, composed from `keras.ops`."""

from collections.abc import Callable
from typing import Any

from backproof.ops.scan import GatedLinearAttention, SelectiveScan
from backproof.tensors.dtypes import HALF
from backproof_gen.keras_backend.framework import Named, Tensor, ops


def _in_float32(
    forward: Callable[[Any, str, Named, Named], Named],
) -> Callable[[Any, str, Named, Named, bool], Named]:
    """A state that is held in 16 bits would stall, so a 16-bit run rounds only its results."""

    def widened(op: Any, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
        wide = "float32" if dtype in HALF else dtype
        given = ({k: ops.cast(v, wide) for k, v in one.items()} for one in (inputs, weights))
        return {k: ops.cast(v, dtype) for k, v in forward(op, wide, *given).items()}

    return widened


def _states(h: Tensor, gates: Tensor, terms: Tensor) -> list[Tensor]:
    """The state after each time step."""
    states = []
    for gate, term in zip(ops.unstack(gates, axis=1), ops.unstack(terms, axis=1), strict=True):
        h = gate * h + term
        states.append(h)
    return states


@_in_float32
def selective_scan(op: SelectiveScan, dtype: str, inputs: Named, weights: Named) -> Named:
    """Everything that a head or a group shares is first repeated for each of its channels."""
    x = inputs["x"]
    batch, time, channels = x.shape
    state = inputs["b"].shape[2] // op.groups

    def each_channel(tensor: Tensor, axis: int) -> Tensor:
        return ops.repeat(tensor, channels // tensor.shape[axis], axis)

    delta = inputs["delta"] + weights["delta_bias"] if op.bias else inputs["delta"]
    dt = ops.expand_dims(each_channel(ops.softplus(delta) if op.softplus else delta, 2), -1)
    a = ops.reshape(each_channel(ops.exp(weights["a_log"]), 0), (channels, -1))
    b, c = (each_channel(ops.reshape(inputs[k], (batch, time, op.groups, state)), 2) for k in "bc")
    h = inputs["h0"] if "h0" in inputs else ops.zeros((batch, channels, state), dtype)
    states = _states(h, ops.exp(-dt * a), dt * b * ops.expand_dims(x, -1))
    y = ops.sum(c * ops.stack(states, 1), -1)
    if op.skip:
        y = y + each_channel(weights["d"], 0) * x
    return {"y": y * ops.silu(inputs["z"]) if "z" in inputs else y, "h_n": states[-1]}


@_in_float32
def gated_linear_attention(
    op: GatedLinearAttention, dtype: str, inputs: Named, weights: Named
) -> Named:
    query, key, value, log_gate = (
        ops.reshape(x, (*x.shape[:2], op.heads, x.shape[2] // op.heads))
        for x in (inputs[port] for port in ("query", "key", "value", "log_gate"))
    )
    batch, _, heads, depth = query.shape
    h = inputs["h0"] if "h0" in inputs else ops.zeros((batch, heads, depth, value.shape[3]), dtype)
    gates = ops.exp(ops.expand_dims(log_gate, -1))
    states = _states(h, gates, ops.einsum("bthi,bthj->bthij", key, value))
    y = ops.einsum("bthi,bthij->bthj", query, ops.stack(states, 1))
    y = y * (depth**-0.5 if op.scale is None else op.scale)
    return {"y": ops.reshape(y, inputs["value"].shape), "h_n": states[-1]}
