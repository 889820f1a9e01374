"""A model's loss, with a final softmax or sigmoid folded into its cross-entropy."""

from typing import Any, NamedTuple

import keras
import numpy as np

from backproof.ops import LOSSES
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Array
from backproof_gen.keras_models.activations import last_activation
from backproof_gen.keras_models.graph import Graph, Value, is_narrow, keras_name

# The kind of loss, and the activation that it includes.
_LOSSES = {
    "meansquarederror": ("mse", None),
    "meanabsoluteerror": ("mae", None),
    "huber": ("huber", None),
    "binarycrossentropy": ("sigmoid_cross_entropy", "sigmoid"),
    "categoricalcrossentropy": ("softmax_cross_entropy", "softmax"),
    "sparsecategoricalcrossentropy": ("softmax_cross_entropy", "softmax"),
    "kldivergence": ("kl_divergence", "softmax"),
}
_DEFAULTS = {"reduction": ("sum_over_batch_size", "mean"), "axis": (-1,)}
_OPTIONS = {"delta": "delta", "label_smoothing": "label_smoothing", "ignore_class": "ignore_index"}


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
    options: dict[str, Any] = {}
    """Those that are in use, under the names that our ops give them."""

    @property
    def is_plain(self) -> bool:
        """Whether a case's own `loss` expresses it, which more backends have than the loss ops."""
        return self.name in LOSSES and not self.options

    @property
    def has_classes(self) -> bool:
        """Whether the op takes class numbers."""
        return self.name == "softmax_cross_entropy" and not self.is_plain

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
    key = kind.replace("_", "").lower()
    activation, argument = last_activation(graph, output)
    if key not in _LOSSES:
        graph.lack("no loss of ours expresses it")
        return Loss("", output)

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
    options = {ours: config[own] for own, ours in _OPTIONS.items() if config.get(own) is not None}
    if not options.get("label_smoothing"):
        options.pop("label_smoothing", None)
    loss = Loss(name, output, None, key.startswith("sparse"), function, options)
    if included and activation == included:
        if config.get("from_logits"):
            graph.lack(f"from_logits=True after a {included}")
        return loss._replace(output=argument, folded=included)
    if name == "kl_divergence":
        graph.lack("no softmax as the model's last step")
    elif included and not config.get("from_logits"):
        graph.lack(f"neither from_logits=True nor a {included} as the model's last step")
    return loss


def add_loss_nodes(graph: Graph, loss: Loss, logits: Value) -> Value:
    """Add the op for a loss that is not plain, and return its value."""
    if loss.name == "kl_divergence":
        # Keras sums over the last axis and averages over all others.
        rows = graph.add("loss_rows", "reshape", {"x": logits}, shape=lambda x: [-1, x[-1]])
        log_p = graph.add("loss_log_softmax", "softmax", {"x": rows}, log=True)
        return graph.add("loss", "kl_divergence", {"x": log_p})
    op, options = {
        "sigmoid_cross_entropy": ("binary_cross_entropy", {}),
        "softmax_cross_entropy": ("cross_entropy", {"weighting": "samples"}),
    }.get(loss.name, ("regression_loss", {"function": loss.name}))
    return graph.add("loss", op, {"x": logits}, None, **options, **loss.options)


def target_of(loss: Loss, label: Array, origin: str) -> Array:
    """The label, which has the output's shape, as the loss op takes it."""
    if loss.name == "kl_divergence":
        return label.clip(keras.config.epsilon(), 1).reshape(-1, label.shape[-1])
    if not loss.has_classes:
        return label
    if not np.isin(label, (0, 1)).all():
        raise BackproofError(f"{origin}: with label_smoothing, y must be one-hot")
    return class_numbers(loss, label)


def class_numbers(loss: Loss, label: Array) -> Array:
    """An ignored class has a row of zeros."""
    ignored = loss.options.get("ignore_index", 0)
    return np.asarray(np.where(label.any(-1), label.argmax(-1), ignored))
