"""Where Keras's cross-entropy clips probabilities. Ours takes the logits, and never does."""

from typing import Any

import keras
import numpy as np

from backproof.tensors.arrays import Array
from backproof_gen.keras_models.loss import Loss


def clips(loss: Loss, output: Any, labels: Array | None) -> bool:
    """Whether the model's loss works from the probabilities in `output`.

    On TensorFlow a softmax or sigmoid tags its result with its logits, and the loss uses those.
    Any later operation loses the tag: TimeDistributed's transpose, or the squeeze that fits
    [batch, time, 1] to labels of [batch, time].
    """
    if not loss.folded:
        return False
    if loss.name == "kl_divergence":
        return True
    squeezed = not loss.sparse and labels is not None and 1 < labels.ndim < len(output.shape)
    tagged = keras.backend.backend() == "tensorflow" and hasattr(output, "_keras_logits")
    return squeezed or not tagged


def clipped_probability(loss: Loss, logits: Array, label: Array) -> float | None:
    """The least probability of anything that is labelled, if Keras would clip it.

    One such sample hardly moves the mean loss, but its whole gradient is lost.
    """
    everything = "label_smoothing" in loss.options
    labelled = loss.activate(logits)[(label > 0) | everything]
    if loss.folded == "sigmoid":
        labelled = np.concatenate([labelled, loss.activate(-logits)[(label < 1) | everything]])
    least = float(labelled.min(initial=1))
    return least if least < keras.config.epsilon() else None
