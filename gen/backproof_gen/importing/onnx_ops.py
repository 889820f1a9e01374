"""One call of an ONNX operator as a case of one step. `Unsupported` says why it cannot be."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from backproof.generate.authoring import case, node, optimizer, step
from backproof.layouts import from_sweeps
from backproof.model.case import Case
from backproof.model.spec import Optimizer
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import qualify, state_name, with_role

Converted: TypeAlias = tuple[Case, Tensors]
"""The case, and the tensors that ONNX expects of it."""
LATE_STEP = 10**7


class Call(NamedTuple):
    id: str
    op: str
    attributes: dict[str, Any]
    """A converter removes those that it has taken into account."""
    inputs: dict[int, Array]
    outputs: dict[int, Array]
    """Inputs and outputs are keyed by position, since optional ones leave gaps."""


def _recurrent(call: Call) -> Converted:
    x, w, r, b, lengths, h0, c0, peepholes = map(call.inputs.get, range(8))
    assert x is not None and w is not None and r is not None
    if peepholes is not None and peepholes.any():
        raise Unsupported("it has peephole weights, which the lstm op lacks")
    op, take = call.op.lower(), call.attributes.pop
    batch_first = bool(take("layout", 0))
    options = {
        "units": take("hidden_size", r.shape[-1]),
        "layers": 1,
        "direction": take("direction", b"forward").decode(),
        "time_major": not batch_first,
        "biases": 0 if b is None else 2,
    }
    if op == "gru":
        options["reset_after"] = bool(take("linear_before_reset", 0))
    layer = node(op, **options)
    biases = [] if b is None else np.split(b, 2, axis=1)
    weights = from_sweeps(layer.node, list(zip(w, r, *biases, strict=True)), "onnx")

    def states(**arrays: Array | None) -> Tensors:
        present = {name: value for name, value in arrays.items() if value is not None}
        return {k: v.swapaxes(0, 1) if batch_first else v for k, v in present.items()}

    given = {"x": x, **states(h0=h0, c0=c0)} | ({} if lengths is None else {"lengths": lengths})
    outputs = states(h_n=call.outputs.get(1), c_n=call.outputs.get(2))
    if (y := call.outputs.get(0)) is not None:
        # [batch, time, directions, units] or [time, directions, batch, units]
        outputs["y"] = (y if batch_first else y.swapaxes(1, 2)).reshape(*x.shape[:2], -1)
    built = case(
        call.id,
        f"ONNX's node case for {call.op}.",
        nodes=[layer],
        initial=qualify(weights, op, "weight"),
        steps=[step(qualify(given, op, "input"), mode="infer")],
    )
    return built, qualify(outputs, op, "output")


def _momentum(call: Call) -> Converted:
    take = call.attributes.pop
    if take("beta") != 1 and call.inputs[1] > 0:  # at T = 0, ONNX ignores beta
        raise Unsupported("beta dampens the gradient, which the sgd rule cannot")
    rule = optimizer(
        "sgd",
        momentum=take("alpha"),
        nesterov=take("mode") == b"nesterov",
        rate_placement="outside",
        l2=take("norm_coefficient"),
    )
    return _update(call, rule, ["velocity"])


def _adagrad(call: Call) -> Converted:
    take = call.attributes.pop
    if take("decay_factor", 0.0) and call.inputs[1] > 0:
        raise Unsupported("decay_factor changes the learning rate inside the operator")
    rule = optimizer(
        "adagrad",
        epsilon=take("epsilon", 1e-6),
        epsilon_placement="outside",
        l2=take("norm_coefficient", 0.0),
    )
    return _update(call, rule, ["accumulator"])


def _adam(call: Call) -> Converted:
    take, t = call.attributes.pop, int(call.inputs[1])
    if take("norm_coefficient_post", 0.0):
        raise Unsupported("norm_coefficient_post decays the weight after the update, not before")
    beta1, beta2 = take("alpha", 0.9), take("beta", 0.999)
    # At T = 0 ONNX corrects no bias. Nor does an update so late that 1 - beta^t is exactly 1.
    if not t and 1 - max(beta1, beta2) ** LATE_STEP != 1:
        raise Unsupported("at T = 0 ONNX leaves out the bias correction")
    rule = optimizer(
        "adam",
        beta1=beta1,
        beta2=beta2,
        epsilon=take("epsilon", 1e-6),
        l2=take("norm_coefficient", 0.0),
        initial_step=(t or LATE_STEP) - 1,
    )
    note = "" if t else " ONNX corrects no bias at T = 0, so the case resumes where beta^t is 0."
    return _update(call, rule, ["m", "v"], note)


def _update(call: Call, rule: Optimizer, slots: list[str], note: str = "") -> Converted:
    """The inputs are R, T, all weights, all gradients and then each slot of all weights."""
    rate, _, *arrays = call.inputs.values()
    count = len(arrays) // (2 + len(slots))
    weights = [f"{rule.kind}/weight/x{number + 1}" for number in range(count)]
    state = [state_name(name, part) for part in ("weight", *slots) for name in weights]
    gradients = [with_role(name, "grad") for name in weights]
    given = dict(zip(gradients, arrays[count : 2 * count], strict=True))
    built = case(
        call.id,
        f"ONNX's node case for {call.op}.{note}",
        optimizer=rule,
        initial=dict(zip(state, arrays[:count] + arrays[2 * count :], strict=True)),
        steps=[step(given, learning_rate=float(rate))],
    )
    return built, {state[place]: value for place, value in call.outputs.items()}


CONVERTERS: dict[str, Callable[[Call], Converted]] = {
    "RNN": _recurrent,
    "LSTM": _recurrent,
    "GRU": _recurrent,
    "Momentum": _momentum,
    "Adagrad": _adagrad,
    "Adam": _adam,
}
