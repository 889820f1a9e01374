"""The losses. Each takes the last node's `y` and a label of the same shape."""

from typing import Literal, NamedTuple


class Loss(NamedTuple):
    equation: str
    label: Literal["signed", "positive", "one_hot"]
    """How a label is drawn."""


LOSSES = {
    "mse": Loss("mean((y - label)^2) over all elements", "signed"),
    "sigmoid_cross_entropy": Loss("mean(softplus(y) - label * y) over all elements", "positive"),
    "softmax_cross_entropy": Loss(
        "-sum(label * log(softmax(y))) over the last axis, then the mean over the others; "
        "each row of the label sums to 1",
        "one_hot",
    ),
}
