"""Each update rule as an optax transformation: its ready-made one, or a chain of its pieces."""

from collections.abc import Callable, Iterable
from typing import Any

import optax

from backproof.backends.jax import matrix_optimizers
from backproof.backends.jax.transformations import Choice, Transformation, decayed
from backproof.ops import optimizers as rules
from backproof.system.errors import Unsupported


def preparation(o: rules.Rule, names: Iterable[str]) -> list[Transformation]:
    """What happens to the gradients of the named weights before the rule."""
    if o.clip_guard:
        raise Unsupported("optax adds no guard to the norm that it clips by")
    chain = [optax.scale(o.rescale)] if o.rescale != 1 else []
    if o.clip_value:
        chain.append(optax.clip(o.clip_value))
    if o.clip_norm:
        clip = optax.clip_by_global_norm(o.clip_norm)
        if o.clip_scope == "tensor":
            labels = {name: name for name in names}
            clip = optax.partition(dict.fromkeys(labels, clip), labels)
        chain.append(clip)
    return [*chain, optax.add_decayed_weights(o.l2)]


_MOMENTS = {"m": "mu", "v": "nu"}


def _adam(o: rules.Moments, lr: Any, nesterov: bool) -> Choice:
    arguments = {"b1": o.beta1, "b2": o.beta2, "eps": o.epsilon, "nesterov": nesterov}
    if o.weight_decay:
        return Choice(optax.adamw(lr, weight_decay=o.weight_decay, **arguments), _MOMENTS)
    return Choice(optax.adam(lr, **arguments), _MOMENTS)


def sgd(o: rules.SGD, lr: Any) -> Choice:
    if o.momentum and o.rate_placement == "inside":
        chain = [optax.sgd(lr), optax.trace(o.momentum, o.nesterov)]
    else:
        chain = [optax.sgd(lr, o.momentum or None, o.nesterov)]
    return Choice(decayed(o, lr, *chain), {"velocity": "trace"})


def adam(o: rules.Adam, lr: Any) -> Choice:
    if o.epsilon_placement != "corrected":
        raise Unsupported("optax's Adam adds epsilon only to the corrected root")
    if o.amsgrad == "raw":
        raise Unsupported("optax's AMSGrad does not correct v after taking the maximum")
    if o.amsgrad == "off":
        return _adam(o, lr, nesterov=False)
    rule = optax.amsgrad(lr, o.beta1, o.beta2, o.epsilon)
    return Choice(decayed(o, lr, rule), {**_MOMENTS, "v_max": "nu_max"})


def adamax(o: rules.Adamax, lr: Any) -> Choice:
    if o.epsilon_placement != "gradient":
        raise Unsupported("optax's Adamax adds epsilon only to the gradient")
    rule = optax.adamaxw(lr, o.beta1, o.beta2, o.epsilon, weight_decay=o.weight_decay)
    return Choice(rule, {"m": "mu", "u": "nu"})


def nadam(o: rules.Nadam, lr: Any) -> Choice:
    if o.momentum_decay:
        raise Unsupported("optax's Nadam has no momentum schedule")
    return _adam(o, lr, nesterov=True)


def lamb(o: rules.Lamb, lr: Any) -> Choice:
    if o.weight_decay:
        raise Unsupported("optax's Lamb decays only inside the trust ratio")
    return Choice(optax.lamb(lr, o.beta1, o.beta2, o.epsilon, weight_decay=o.trust_decay), _MOMENTS)


def lion(o: rules.Lion, lr: Any) -> Choice:
    return Choice(optax.lion(lr, o.beta1, o.beta2, weight_decay=o.weight_decay), {"m": "mu"})


def rmsprop(o: rules.RMSprop, lr: Any) -> Choice:
    fields = {"v": "nu", "mean": "mu", "velocity": "trace"}
    arguments = {"decay": o.rho, "eps": o.epsilon, "eps_in_sqrt": o.epsilon_placement == "inside"}
    if o.momentum and o.rate_placement == "outside":
        scale = optax.scale_by_stddev if o.centered else optax.scale_by_rms
        return Choice(decayed(o, lr, scale(**arguments), optax.sgd(lr, o.momentum)), fields)
    rule = optax.rmsprop(lr, centered=o.centered, momentum=o.momentum or None, **arguments)
    return Choice(decayed(o, lr, rule), fields, negated=("velocity",))


def adagrad(o: rules.Adagrad, lr: Any) -> Choice:
    if o.epsilon_placement != "inside":
        raise Unsupported("optax's Adagrad adds epsilon only inside the root")
    rule = optax.adagrad(lr, o.initial_accumulator, o.epsilon)
    return Choice(decayed(o, lr, rule), {"accumulator": "sum_of_squares"})


def adadelta(o: rules.Adadelta, lr: Any) -> Choice:
    return Choice(decayed(o, lr, optax.adadelta(lr, o.rho, o.epsilon)), {"v": "e_g", "u": "e_x"})


# Each takes the rule's options and the learning rate.
RULES: dict[str, Callable[[Any, Any], Choice]] = {
    "sgd": sgd,
    "adam": adam,
    "adamax": adamax,
    "nadam": nadam,
    "lamb": lamb,
    "lion": lion,
    "rmsprop": rmsprop,
    "adagrad": adagrad,
    "adadelta": adadelta,
    "muon": matrix_optimizers.muon,
    "adafactor": matrix_optimizers.adafactor,
}
