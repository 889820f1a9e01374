"""For each update rule, Keras's own class where it has the convention, or a composed one."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backproof.ops import optimizers as rules
from backproof.ops.matrix_optimizers import Adafactor, Muon
from backproof_gen.keras_backend import composed, matrix_optimizers
from backproof_gen.keras_backend.framework import keras


class Choice(NamedTuple):
    make: Callable[..., Any]
    """Takes what all Keras optimizers do: the learning rate, clipping and weight decay."""
    names: Mapping[str, str]
    """Keras's name for each slot that it names differently."""
    lists: Mapping[str, str] = {}
    """For a slot without a name of its own, the attribute that lists it for each weight."""


def _composed(update: composed.Update, rule: rules.Rule) -> Choice:
    return Choice(partial(composed.Composed, update, rule), {})


def _betas(o: rules.Moments) -> dict[str, float]:
    return {"beta_1": o.beta1, "beta_2": o.beta2, "epsilon": o.epsilon}


def sgd(o: rules.SGD) -> Choice:
    if o.momentum and o.rate_placement == "outside":
        return _composed(composed.sgd, o)
    make = partial(keras.optimizers.SGD, momentum=o.momentum, nesterov=o.nesterov)
    return Choice(make, {"velocity": "momentum"})


def adam(o: rules.Adam) -> Choice:
    if o.epsilon_placement == "corrected" or o.amsgrad == "corrected":
        return _composed(composed.adam, o)
    make = partial(keras.optimizers.Adam, amsgrad=o.amsgrad == "raw", **_betas(o))
    return Choice(make, {"m": "momentum", "v": "velocity", "v_max": "velocity_hat"})


def adamax(o: rules.Adamax) -> Choice:
    if o.epsilon_placement != "denominator":
        return _composed(composed.adamax, o)
    return Choice(partial(keras.optimizers.Adamax, **_betas(o)), {"m": "momentum", "u": "norm"})


def nadam(o: rules.Nadam) -> Choice:
    # Keras's Nadam rounds its 0.96 to float32 in one of two uses, so it is inexact in float64.
    return _composed(composed.nadam, o)


def lamb(o: rules.Lamb) -> Choice:
    if o.trust_decay:
        return _composed(composed.lamb, o)
    return Choice(partial(keras.optimizers.Lamb, **_betas(o)), {"m": "momentum", "v": "velocity"})


def lion(o: rules.Lion) -> Choice:
    if not o.beta1:  # Keras refuses it.
        return _composed(composed.lion, o)
    return Choice(partial(keras.optimizers.Lion, beta_1=o.beta1, beta_2=o.beta2), {"m": "momentum"})


def rmsprop(o: rules.RMSprop) -> Choice:
    if o.epsilon_placement == "outside" or (o.momentum and o.rate_placement == "outside"):
        return _composed(composed.rmsprop, o)
    make = partial(
        keras.optimizers.RMSprop,
        rho=o.rho,
        epsilon=o.epsilon,
        centered=o.centered,
        momentum=o.momentum,
    )
    return Choice(make, {"v": "velocity", "mean": "average_gradient", "velocity": "momentum"})


def adagrad(o: rules.Adagrad) -> Choice:
    if o.epsilon_placement == "outside":
        return _composed(composed.adagrad, o)
    make = partial(
        keras.optimizers.Adagrad,
        initial_accumulator_value=o.initial_accumulator,
        epsilon=o.epsilon,
    )
    return Choice(make, {})


def adadelta(o: rules.Adadelta) -> Choice:
    make = partial(keras.optimizers.Adadelta, rho=o.rho, epsilon=o.epsilon)
    return Choice(make, {"v": "accumulated_grad", "u": "accumulated_delta_var"})


def muon(o: Muon) -> Choice:
    keras_epsilon = o.epsilon_placement == "added" and math.isclose(o.epsilon, 1e-7, rel_tol=1e-7)
    if o.momentum_form != "sum" or not keras_epsilon:
        return _composed(matrix_optimizers.muon, o)
    make = partial(
        matrix_optimizers.Muon,
        o.shape_scale,
        momentum=o.momentum,
        nesterov=o.nesterov,
        ns_steps=o.ns_steps,
        muon_a=o.ns_a,
        muon_b=o.ns_b,
        muon_c=o.ns_c,
    )
    return Choice(make, {"m": "momentum"})


def adafactor(o: Adafactor) -> Choice:
    conventions = (o.epsilon_placement, o.weight_scale, o.factored_axes, o.min_factored_size)
    # Keras rounds these numbers to float32, which changes them only if they are our defaults.
    exact = all(float(np.float32(x)) == x for x in (o.decay_exponent, o.min_scale))
    if conventions != ("added", "decayed", "last", 1) or not (o.relative_step and exact):

        def without_decay(weight_decay: float | None, **arguments: Any) -> Any:
            return composed.Composed(matrix_optimizers.adafactor, o, **arguments)

        return Choice(without_decay, {})
    make = partial(
        keras.optimizers.Adafactor,
        beta_2_decay=-o.decay_exponent,
        epsilon_1=o.epsilon,
        epsilon_2=o.min_scale,
        clip_threshold=o.clip_threshold,
    )
    return Choice(make, {"v": "velocity"}, {"row": "_r", "column": "_c"})


CHOICES: dict[str, Callable[[Any], Choice]] = {
    "sgd": sgd,
    "adam": adam,
    "adamax": adamax,
    "nadam": nadam,
    "lamb": lamb,
    "lion": lion,
    "rmsprop": rmsprop,
    "adagrad": adagrad,
    "adadelta": adadelta,
    "muon": muon,
    "adafactor": adafactor,
}
