"""The mixture of experts, from `jax.lax.top_k` and `jax.lax.ragged_dot`."""

from typing import Any

import jax
import jax.numpy as jnp

from backproof.ops.moe import MoE


def moe(
    o: MoE,
    x: Any,
    router: Any,
    gate_kernel: Any,
    up_kernel: Any,
    down_kernel: Any,
    choices: Any = None,
) -> Any:
    tokens = x.reshape(-1, x.shape[-1])
    wide = jnp.promote_types(x.dtype, jnp.float32)
    p = jax.nn.softmax((tokens @ router).astype(wide))
    chosen = jax.lax.top_k(p, o.top_k)[1] if choices is None else choices.reshape(-1, o.top_k)
    gates = jnp.take_along_axis(p, chosen, -1)
    if o.renormalize:
        gates /= gates.sum(-1, keepdims=True)

    # `ragged_dot` takes the rows sorted by expert, and the number of rows of each.
    order = jnp.argsort(chosen.ravel())
    count = jnp.bincount(chosen.ravel(), length=o.experts).astype(jnp.int32)
    rows = tokens[order // o.top_k]
    hidden = jax.nn.silu(jax.lax.ragged_dot(rows, gate_kernel, count))
    hidden *= jax.lax.ragged_dot(rows, up_kernel, count)
    results = jax.lax.ragged_dot(hidden, down_kernel, count)[jnp.argsort(order)]
    y = (gates[..., None] * results.reshape(*gates.shape, -1)).sum(1)

    load = count.astype(wide) / (chosen.size if o.balance_over == "assignments" else len(tokens))
    balance_loss = o.experts * (load * p.mean(0)).sum()
    return {"y": y.astype(x.dtype).reshape(x.shape), "balance_loss": balance_loss.astype(x.dtype)}
