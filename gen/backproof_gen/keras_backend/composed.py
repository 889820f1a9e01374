"""The update rules that Keras lacks, composed from `keras.ops`.

A rule takes its options, the weight `w`, the gradient `g`, the slots `s`, the learning rate and
the count `t`. It replaces the entries of `s` and returns what to subtract from `w`. Factors that
depend only on `t` are Python floats, which TensorFlow converts straight to the tensor's dtype;
`ops.cast` would take them through float32.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from backproof.ops import optimizers as rules
from backproof_gen.keras_backend.framework import Named, Tensor, keras, ops

Update: TypeAlias = Callable[[Any, Tensor, Tensor, Named, Tensor, int], Tensor]


class Composed(keras.optimizers.Optimizer):  # type: ignore[misc]
    """Runs a rule as a Keras optimizer, so that clipping and weight decay remain Keras's."""

    def __init__(self, update: Update, rule: rules.Rule, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.update = update
        self.rule = rule

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        start = self.rule.initial_accumulator if isinstance(self.rule, rules.Adagrad) else 0.0
        self.slots = [
            {
                slot: self.add_variable(
                    shape, keras.initializers.Constant(start), w.dtype, name=f"{w.name}_{slot}"
                )
                for slot, shape in self.rule.slot_shapes(tuple(w.shape)).items()
            }
            for w in variables
        ]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        held = self.slots[self._get_variable_index(variable)]
        slots = {slot: ops.convert_to_tensor(one.value) for slot, one in held.items()}
        rate = ops.cast(learning_rate, variable.dtype)
        count = int(self.iterations.numpy()) + 1
        self.assign_sub(variable, self.update(self.rule, variable, gradient, slots, rate, count))
        for slot, value in slots.items():
            self.assign(held[slot], value)


def _average(old: Tensor, new: Tensor, decay: float) -> Tensor:
    return decay * old + (1 - decay) * new


def _moments(o: rules.Moments, g: Tensor, s: Named) -> None:
    s["m"] = _average(s["m"], g, o.beta1)
    s["v"] = _average(s["v"], ops.square(g), o.beta2)


def norm(*tensors: Tensor) -> Tensor:
    """The 2-norm of all the elements, in the widest of their dtypes."""
    dtypes = {keras.backend.standardize_dtype(tensor.dtype) for tensor in tensors}
    # The squares of a float16 norm above 256 would overflow.
    wide = "float64" if "float64" in dtypes else "float32"
    squares = [ops.sum(ops.square(ops.cast(tensor, wide))) for tensor in tensors]
    return ops.cast(
        ops.sqrt(ops.sum(ops.stack(squares))), dtypes.pop() if len(dtypes) == 1 else wide
    )


def sgd(o: rules.SGD, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    """Momentum with the learning rate outside the velocity."""
    s["velocity"] = o.momentum * s["velocity"] + g
    return lr * (g + o.momentum * s["velocity"] if o.nesterov else s["velocity"])


def adam(o: rules.Adam, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    _moments(o, g, s)
    c1, c2 = 1 - o.beta1**t, 1 - o.beta2**t
    m_hat, v_hat = s["m"] / c1, s["v"] / c2
    if o.amsgrad == "raw":
        s["v_max"] = ops.maximum(s["v_max"], s["v"])
        v_hat = s["v_max"] / c2
    elif o.amsgrad == "corrected":
        v_hat = s["v_max"] = ops.maximum(s["v_max"], v_hat)
    epsilon = o.epsilon if o.epsilon_placement == "corrected" else o.epsilon / c2**0.5
    return lr * m_hat / (ops.sqrt(v_hat) + epsilon)


def adamax(o: rules.Adamax, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    """Epsilon inside the maximum, on one side or the other."""
    s["m"] = _average(s["m"], g, o.beta1)
    if o.epsilon_placement == "gradient":
        s["u"] = ops.maximum(o.beta2 * s["u"], ops.abs(g) + o.epsilon)
    else:
        s["u"] = ops.maximum(o.beta2 * s["u"] + o.epsilon, ops.abs(g))
    # The ratio comes first, since lr * m can underflow in float16.
    return lr / (1 - o.beta1**t) * (s["m"] / s["u"])


def nadam(o: rules.Nadam, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    def mu(step: int) -> float:
        if not o.momentum_decay:
            return o.beta1
        return o.beta1 * (1 - 0.5 * float(0.96 ** (o.momentum_decay * step)))

    product = 1.0
    for step in range(1, t + 1):
        product *= mu(step)
        if 1 - product == 1:  # It only shrinks, and only 1 - product is used.
            break
    _moments(o, g, s)
    m_hat = mu(t + 1) / (1 - product * mu(t + 1)) * s["m"] + (1 - mu(t)) / (1 - product) * g
    return lr * m_hat / (ops.sqrt(s["v"] / (1 - o.beta2**t)) + o.epsilon)


def lamb(o: rules.Lamb, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    """Decay inside the trust ratio."""
    _moments(o, g, s)
    root = ops.sqrt(s["v"] / (1 - o.beta2**t)) + o.epsilon
    u = s["m"] / (1 - o.beta1**t) / root + o.trust_decay * w
    w_norm, u_norm = norm(w), norm(u)
    return lr * u if w_norm == 0 or u_norm == 0 else lr * u * (w_norm / u_norm)


def lion(o: rules.Lion, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    direction = ops.sign(_average(s["m"], g, o.beta1))
    s["m"] = _average(s["m"], g, o.beta2)
    return lr * direction


def rmsprop(o: rules.RMSprop, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    v = s["v"] = _average(s["v"], ops.square(g), o.rho)
    if o.centered:
        s["mean"] = _average(s["mean"], g, o.rho)
        v = v - ops.square(s["mean"])
    inside = o.epsilon_placement == "inside"
    u = g / (ops.sqrt(v + o.epsilon) if inside else ops.sqrt(v) + o.epsilon)
    if not o.momentum:
        return lr * u
    if o.rate_placement == "inside":
        s["velocity"] = o.momentum * s["velocity"] + lr * u
        return s["velocity"]
    s["velocity"] = o.momentum * s["velocity"] + u
    return lr * s["velocity"]


def adagrad(o: rules.Adagrad, w: Tensor, g: Tensor, s: Named, lr: Tensor, t: int) -> Tensor:
    """Epsilon outside the root."""
    s["accumulator"] = s["accumulator"] + ops.square(g)
    return lr * g / (ops.sqrt(s["accumulator"]) + o.epsilon)
