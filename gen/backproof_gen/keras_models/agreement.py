"""Guard the translation: the user's own model must give the case's output and loss."""

from typing import Any

import keras
import numpy as np
from msgspec.structs import replace

from backproof.arrays import Array
from backproof.backends.numpy import NumpyBackend
from backproof.backends.replay import replay
from backproof.errors import BackproofError
from backproof.model.case import Case, Step
from backproof_gen.keras_models.graph import to_array
from backproof_gen.keras_models.loss import Loss

# Of the largest value. This looks for a wrong translation, not for wrong arithmetic: the model
# runs on the user's device, where a product may be rounded to TF32's 11 bits.
TOLERANCE = 2e-3


def confirm_agreement(model: Any, inputs: list[Array], loss: Loss, case: Case, origin: str) -> None:
    """Compare the two on the first batch, in inference mode."""
    first = Step(mode="infer", tensors=case.steps[0].tensors)
    alone = replace(case, optimizer=None, initial=case.weights, steps=(first,))
    with np.errstate(all="ignore"):
        done = replay(NumpyBackend(), alone, "float64")
    if done.status:
        raise BackproofError(f"{origin}: the NumPy backend cannot run it: {done.message}")
    y = done.steps[0][f"{case.nodes[-1].name}/output/y"]
    if loss.folded == "softmax":
        y = np.exp(y - np.logaddexp.reduce(y, axis=-1, keepdims=True))
    elif loss.folded == "sigmoid":
        y = np.exp(-np.logaddexp(0, -y))

    # A stateless call leaves the states of a stateful layer as they are.
    output, _ = model.stateless_call(
        [variable.value for variable in model.trainable_variables],
        [variable.value for variable in model.non_trainable_variables],
        keras.tree.pack_sequence_as(_structure(model), inputs),
        training=False,
    )
    output = keras.tree.flatten(output)[0]
    _compare(origin, "output", to_array(output), y, float(abs(y).max()))
    label = first.tensors["label"]
    own = to_array(loss.function(label.argmax(-1) if loss.sparse else label, output)).mean()
    # A cross-entropy near 0 is a small difference of logits, and no more accurate than they are.
    size = max(float(done.steps[0]["loss"]), 1e-2 if loss.name != "mse" else 1e-4 * np.mean(y * y))
    _compare(origin, "loss", own, done.steps[0]["loss"], size)


def _structure(model: Any) -> Any:
    return getattr(model, "_functional", model).input


def _compare(origin: str, what: str, own: Array, ours: Array, size: float) -> None:
    if own.shape != ours.shape:
        found = f"has shape {list(own.shape)}, not {list(ours.shape)}"
    elif (error := float(abs(own - ours).max())) <= TOLERANCE * size:
        return
    else:
        found = f"is off by {error:.3g}, where values reach {float(abs(ours).max()):.3g}"
    raise BackproofError(
        f"{origin} does not agree with its translation, so nothing is recorded: on the first "
        f"batch its {what} {found}. Look for a layer whose behaviour was changed after it was "
        "made, or for data on which float32 overflows."
    )
