"""A case's `loss`, which takes the last node's `y` and a label, and what the loss ops share."""

from typing import Annotated, Literal, NamedTuple, TypeAlias

from backproof.ops.declaration import doc

Reduction: TypeAlias = Annotated[
    Literal["mean", "sum", "none"], doc("Whether `y` is the terms' mean, their sum, or the terms.")
]
LabelSmoothing: TypeAlias = Annotated[
    float, doc("The share `s` of each target that is spread evenly over the classes.", ge=0, le=1)
]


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
