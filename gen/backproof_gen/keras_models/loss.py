"""A model's loss, with a final softmax or sigmoid folded into its cross-entropy."""

import re
from typing import Any, NamedTuple

import keras
import numpy as np

from backproof.tensors.arrays import Array
from backproof_gen.keras_models.activations import last_activation
from backproof_gen.keras_models.graph import Graph, Value, is_narrow, keras_name

# Our loss, and the activation that it includes.
_LOSSES = {
    "mean_squared_error": ("mse", None),
    "binary_crossentropy": ("sigmoid_cross_entropy", "sigmoid"),
    "categorical_crossentropy": ("softmax_cross_entropy", "softmax"),
    "sparse_categorical_crossentropy": ("softmax_cross_entropy", "softmax"),
}
_DEFAULTS = {
    "reduction": ("sum_over_batch_size", "mean"),
    "label_smoothing": (0,),
    "axis": (-1,),
    "ignore_class": (None,),
}


class Loss(NamedTuple):
    name: str
    output: Value
    """What the loss is applied to."""
    folded: str | None = None
    """The activation between that and the model's output."""
    sparse: bool = False
    """Whether the model's labels are class numbers."""
    function: Any = None
    """The model's own."""

    def activate(self, y: Array) -> Array:
        """The model's output, given that of the last node."""
        if self.folded == "softmax":
            y = np.exp(y - np.logaddexp.reduce(y, axis=-1, keepdims=True))
        elif self.folded == "sigmoid":
            y = np.exp(-np.logaddexp(0, -y))
        return y


def translate_loss(graph: Graph, model: Any, output: Value) -> Loss:
    graph.title = "the loss"
    function = keras.losses.get(keras.tree.flatten(model.loss)[0])
    kind = keras_name(function)
    graph.title = f"the loss ({kind})"
    key = re.sub(r"(?<=.)(?=[A-Z])", "_", kind).lower()
    activation, argument = last_activation(graph, output)
    if key not in _LOSSES:
        graph.lack("no loss of ours expresses it")
        return Loss("", argument if activation == "softmax" else output)

    config = function.get_config() if isinstance(function, keras.Loss) else {}
    for option, allowed in _DEFAULTS.items():
        if config.get(option, allowed[0]) not in allowed:
            graph.lack(f"{option}={config[option]!r}")
    if any(w not in (None, 1) for w in keras.tree.flatten(model._compile_loss._user_loss_weights)):
        graph.lack("loss_weights")
    for dtype in (getattr(function, "dtype", "float32"), model._compile_loss.dtype):
        if is_narrow(dtype):
            graph.lack(f"the dtype {dtype}, not float32")
    if output.mask:
        graph.lack("a mask that reaches it")

    name, included = _LOSSES[key]
    loss = Loss(name, output, None, key.startswith("sparse"), function)
    if included and activation == included:
        if config.get("from_logits"):
            graph.lack(f"from_logits=True after a {included}")
        return loss._replace(output=argument, folded=included)
    if included and not config.get("from_logits"):
        graph.lack(f"neither from_logits=True nor a {included} as the model's last step")
    return loss
