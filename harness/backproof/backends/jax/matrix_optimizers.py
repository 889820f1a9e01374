"""Muon and Adafactor as chains of optax's pieces."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from msgspec.structs import replace

from backproof.backends.jax.transformations import Choice, decayed
from backproof.ops import matrix_optimizers as rules
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Shape


def muon(o: rules.Muon, lr: Any) -> Choice:
    # Imported here, since `contrib` changes between releases and the other rules do not need it.
    from optax.contrib._muon import MuonDimensionNumbers, scale_by_muon, scale_by_shape

    if o.epsilon_placement != "added":
        raise Unsupported("optax's Muon adds epsilon to the norm")
    axes = MuonDimensionNumbers(1, 0) if o.shape_scale == "tall" else MuonDimensionNumbers(0, 1)
    each = partial(jax.tree.map, lambda _: axes)
    orthogonalize = partial(
        scale_by_muon,
        (o.ns_a, o.ns_b, o.ns_c),
        o.ns_steps,
        eps=o.epsilon,
        weight_dimension_numbers=each,
    )
    if o.momentum_form == "corrected":
        chain, field = [orthogonalize(beta=o.momentum, nesterov=o.nesterov)], "mu"
    else:
        share = optax.scale(1 if o.momentum_form == "sum" else 1 - o.momentum)
        trace = optax.trace(o.momentum, o.nesterov)
        chain, field = [share, trace, orthogonalize(beta=0.0, nesterov=False)], "trace"
    if o.shape_scale != "none":
        chain.append(scale_by_shape(each, 0.2 if o.shape_scale == "rms" else None))
    return Choice(decayed(o, lr, *chain, optax.scale_by_learning_rate(lr)), {"m": field})


def adafactor(o: rules.Adafactor, lr: Any) -> Choice:
    if o.epsilon_placement != "added":
        raise Unsupported("optax's Adafactor adds epsilon to the squares")
    if o.weight_scale == "decayed" and o.weight_decay:
        raise Unsupported("optax's Adafactor measures a weight before it decays")

    def rate(count: Any) -> Any:
        return jnp.minimum(lr, 1 / jnp.sqrt(count + 1))

    rule = optax.adafactor(
        rate if o.relative_step else lr,
        o.min_factored_size,
        o.decay_exponent,
        multiply_by_parameter_scale=False,
        clipping_threshold=o.clip_threshold,
        eps=o.epsilon,
    )
    scale = [] if o.weight_scale == "off" else [optax.scale_by_param_block_rms(o.min_scale)]
    return Choice(decayed(o, lr, rule, *scale), {}, by_shape=partial(_factors, o))


def _factors(o: rules.Adafactor, weight: Shape) -> dict[str, str]:
    """optax's `v_row` is the mean over the larger of the two axes."""
    axes = o.factored(weight)
    if axes != replace(o, factored_axes="largest").factored(weight):
        raise Unsupported("optax's Adafactor factors the two largest axes")
    if not axes:
        return {"v": "v"}
    if weight[axes[0]] > weight[axes[1]]:
        return {"row": "v_col", "column": "v_row"}
    return {"row": "v_row", "column": "v_col"}
