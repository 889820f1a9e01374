"""Guard the translation: at each step, the user's model must give the case's output and loss."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from msgspec.structs import replace

from backproof.backends.numpy import NumpyBackend
from backproof.interface.replay import replay
from backproof.interface.walk import carried
from backproof.model.case import Case, Step
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import role_of
from backproof_gen.keras_models.batches import Batch
from backproof_gen.keras_models.clipping import clipped_probability, clips
from backproof_gen.keras_models.graph import Weight, to_array
from backproof_gen.keras_models.loss import Loss, class_numbers

# Of the largest value. This looks for a wrong translation, not for wrong arithmetic: the model
# runs on the user's device, where a product may be rounded to TF32's 11 bits.
TOLERANCE = 2e-3


class Translation(NamedTuple):
    case: Case
    loss: Loss
    variables: Mapping[str, Weight]
    """Behind the case's weights and running statistics."""
    labels: Sequence[Array]
    """Each step's, in the shape of the output."""
    output: str
    """The tensor that the loss takes."""
    loss_value: str


def confirm_agreement(
    model: Any,
    translation: Translation,
    trained: Mapping[int, Tensors],
    batches: Sequence[Batch],
    origin: str,
) -> None:
    """Compare the two on each batch, in inference mode, with the weights that its step has."""
    case, loss, variables, labels, last, loss_value = translation
    weights = case.weights
    states = [(state, state.value) for state in _states(model)]
    ours: Tensors = {}
    for number, (step, batch, label) in enumerate(zip(case.steps, batches, labels, strict=True)):
        # Recurrent states follow the model's own inference, but running statistics need training.
        statistics = carried(case, replace(step, carry=False), trained.get(number - 1, {}))
        given = {k: v for k, v in step.tensors.items() if role_of(k) != "upstream"}
        given |= carried(case, step, ours) | statistics
        inference = (Step(mode="infer", tensors=given),)
        ours = computed(replace(case, optimizer=None, initial=weights, steps=inference), origin)[0]
        # The scope leaves the model's own weights and states as they are.
        values = _variable_values(variables, weights | given)
        with keras.StatelessScope([*values, *states]) as scope:
            inputs = keras.tree.pack_sequence_as(_structure(model), list(batch.inputs.values()))
            output = keras.tree.flatten(model(inputs, training=False))[0]
        states = [(state, scope.get_current_value(state)) for state, _ in states]

        y = loss.activate(ours[last])
        _compare(origin, number, "output", to_array(output), y, float(abs(y).max()))
        if clips(loss, output, batch.labels):
            _refuse_clipping(
                origin, number, clipped_probability(loss, trained[number][last], label)
            )
        own = loss.function(class_numbers(loss, label) if loss.sparse else label, output)
        # A cross-entropy near 0 is a small difference of logits, and no more accurate than they.
        floor = 1e-4 * np.mean(y * y) if loss.name in ("mse", "huber") else 1e-2
        value = ours[loss_value]
        _compare(origin, number, "loss", to_array(own).mean(), value, max(float(value), floor))
        with np.errstate(over="ignore"):
            weights = {name: trained[number][name].astype(np.float32) for name in weights}


def computed(case: Case, origin: str) -> dict[int, Tensors]:
    with np.errstate(all="ignore"):
        done = replay(NumpyBackend(), case, "float64")
    if done.status:
        raise BackproofError(f"{origin}: the NumPy backend cannot run it: {done.message}")
    return done.steps


def _variable_values(weights: Mapping[str, Weight], current: Tensors) -> list[tuple[Any, Array]]:
    """Each of the model's variables, with the case's weights in its layout."""
    pairs = {id(variable): (variable, to_array(variable)) for variable, _ in weights.values()}
    for name, (variable, view) in weights.items():
        value = pairs[id(variable)][1]
        # A view only picks and rearranges, so that of the positions says where each value goes.
        np.put(value, view(np.arange(value.size).reshape(value.shape)), current[name])
    return list(pairs.values())


def _states(model: Any) -> list[Any]:
    """Keras does not list these among a model's variables."""
    layers = (layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.RNN))
    return [state for layer in layers if layer.stateful for state in layer.states]


def _structure(model: Any) -> Any:
    return getattr(model, "_functional", model).input


def _refuse_clipping(origin: str, step: int, probability: float | None) -> None:
    if probability is not None:
        raise BackproofError(
            f"{origin} cannot be recorded exactly: at step {step} it gives a label the probability "
            f"{probability:.3g}. Keras's loss clips that to {keras.config.epsilon():g}, "
            "which stops its gradient, and ours does not. Leave out the last activation, and give "
            "a cross-entropy from_logits=True."
        )


def _compare(origin: str, step: int, what: str, own: Array, ours: Array, size: float) -> None:
    if own.shape != ours.shape:
        found = f"has shape {list(own.shape)}, not {list(ours.shape)}"
    elif (error := float(abs(own - ours).max())) <= TOLERANCE * size:
        return
    else:
        found = f"is off by {error:.3g}, where values reach {float(abs(ours).max()):.3g}"
    raise BackproofError(
        f"{origin} does not agree with its translation, so nothing is recorded: at step {step} "
        f"its {what} {found}. Look for a layer whose behaviour was changed after it was made, "
        "for data that an Input's dtype cannot hold, or for data or a learning rate with which "
        "float32 overflows."
    )
