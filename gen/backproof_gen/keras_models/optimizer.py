"""A model's optimizer: its rule, its learning rates and the state that training has left."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras

from backproof.generate import authoring
from backproof.model.spec import Optimizer
from backproof.tensors.arrays import Tensors
from backproof.tensors.names import state_name
from backproof_gen.keras_models.graph import Graph, Weight, keras_name, to_array


class _Rule(NamedTuple):
    kind: str
    options: dict[str, str]
    """Keras's attribute for each of our options."""
    slots: dict[str, str]
    """Keras's list of variables for each of our slots."""


_BETAS = {"beta1": "beta_1", "beta2": "beta_2"}
_MOMENTS = _BETAS | {"epsilon": "epsilon"}
_RHO = {"rho": "rho", "epsilon": "epsilon"}
_M_V = {"m": "_momentums", "v": "_velocities"}
_ADAM = _Rule("adam", _MOMENTS, _M_V | {"v_max": "_velocity_hats"})
_RULES = {
    "SGD": _Rule("sgd", {"momentum": "momentum"}, {"velocity": "momentums"}),
    "Adam": _ADAM,
    "AdamW": _ADAM,
    "Adamax": _Rule("adamax", _MOMENTS, {"m": "_m", "u": "_u"}),
    "Nadam": _Rule("nadam", _MOMENTS, _M_V),
    "Lamb": _Rule("lamb", _MOMENTS, _M_V),
    "Lion": _Rule("lion", _BETAS, {"m": "_momentums"}),
    "RMSprop": _Rule(
        "rmsprop",
        _RHO | {"momentum": "momentum"},
        {"v": "_velocities", "mean": "_average_gradients", "velocity": "_momentums"},
    ),
    "Adagrad": _Rule(
        "adagrad",
        {"epsilon": "epsilon", "initial_accumulator": "initial_accumulator_value"},
        {"accumulator": "_accumulators"},
    ),
    "Adadelta": _Rule(
        "adadelta", _RHO, {"v": "_accumulated_grads", "u": "_accumulated_delta_vars"}
    ),
}


def check_optimizer(graph: Graph, optimizer: Any) -> None:
    kind = keras_name(optimizer)
    graph.title = f"the optimizer ({kind})"
    if kind not in _RULES:
        graph.lack("no rule of ours expresses it")
        return
    for option in ("use_ema", "gradient_accumulation_steps", "loss_scale_factor"):
        if getattr(optimizer, option):
            graph.lack(option)
    for name, node in graph.nodes.items():
        variables = [w.variable for w in node.weights.values() if w.variable.trainable]
        known = optimizer._trainable_variables_indices if optimizer.built else None
        if known is not None and any(optimizer._var_key(v) not in known for v in variables):
            graph.lack(
                f"it was built without the weights of {name}, as when a layer is unfrozen after "
                "training. Compile the model again, with a new optimizer"
            )
        if optimizer.weight_decay and any(map(optimizer._is_excluded_from_weight_decay, variables)):
            graph.lack("exclude_from_weight_decay")
        if (optimizer.clipnorm or kind == "Lamb") and len(set(map(id, variables))) < len(variables):
            graph.lack(f"one norm over both biases of {name}, which are two tensors here")


def rule_of(optimizer: Any) -> Optimizer:
    rule = _RULES[keras_name(optimizer)]
    options: dict[str, Any] = {k: float(getattr(optimizer, v)) for k, v in rule.options.items()}
    if rule.kind == "sgd":
        options["nesterov"] = bool(optimizer.nesterov and optimizer.momentum)
    if rule.kind == "adam":
        options["amsgrad"] = "raw" if optimizer.amsgrad else "off"
    if rule.kind == "rmsprop":
        options["centered"] = bool(optimizer.centered)
    return authoring.optimizer(
        rule.kind,
        clip_value=float(optimizer.clipvalue or 0),
        clip_norm=float(optimizer.clipnorm or optimizer.global_clipnorm or 0),
        clip_scope="global" if optimizer.global_clipnorm else "tensor",
        weight_decay=float(optimizer.weight_decay or 0),
        initial_step=_iterations(optimizer),
        **options,
    )


def learning_rates(optimizer: Any, steps: int) -> list[float]:
    schedule, first = optimizer._learning_rate, _iterations(optimizer)
    if not isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
        return [float(to_array(optimizer.learning_rate))] * steps
    counts = (
        keras.ops.convert_to_tensor(first + n, optimizer.iterations.dtype) for n in range(steps)
    )
    return [float(to_array(schedule(count))) for count in counts]


def slots_of(weights: Mapping[str, Weight], optimizer: Any) -> Tensors:
    """The state of an optimizer that has been trained. Keras holds only the slots it uses."""
    slots: Tensors = {}
    if not optimizer.built or not _iterations(optimizer):
        return slots
    for name, weight in weights.items():
        index = optimizer._get_variable_index(weight.variable)
        for slot, attribute in _RULES[keras_name(optimizer)].slots.items():
            held = getattr(optimizer, attribute, None)
            if held and held[index] is not None:
                slots[state_name(name, slot)] = weight.view(to_array(held[index]))
    return slots


def _iterations(optimizer: Any) -> int:
    return int(to_array(optimizer.iterations))
