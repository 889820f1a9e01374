"""Cross-entropy on integer targets, alone and fused with the dense layer before it."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from backproof.ops.declaration import ANY, Op, Shapes, Tensor, doc, shape_of
from backproof.ops.losses import LabelSmoothing, Reduction
from backproof.tensors.arrays import Shape

TARGETS = {
    "target": Tensor(ANY, "index", note="each from 0 to classes - 1, or `ignore_index`"),
    "class_weights": Tensor(("classes",), "constant", optional=True, note="`w`; by default ones"),
}


class CrossEntropy(Op, frozen=True, kw_only=True):
    """Softmax cross-entropy of logits, with a term for each target `t`.

        q[c] = (1 - s) * (c == t) + s / classes
        term = -sum(w[c] * q[c] * log_softmax(x)[c])      mean = sum(term) / sum(w[t])

    With `weighting=samples`, a row has its target's weight, and the mean counts the targets:

        term = -w[t] * sum(q[c] * log_softmax(x)[c])      mean = sum(term) / max(count(t), 1)

    An ignored target has a term of 0, and is in neither denominator. If all are ignored, the first
    mean is 0 / 0, which no shipped case has.
    """

    reduction: Reduction = "mean"
    ignore_index: Annotated[
        int | None, doc("A target that is left out, such as -100.", (-100, -1, 0, 0, 1, 2, 3))
    ] = None
    label_smoothing: LabelSmoothing = 0.0
    weighting: Annotated[
        Literal["classes", "samples"], doc("What the weights apply to: as in PyTorch, or in Keras.")
    ] = "classes"

    inputs: ClassVar = {"x": Tensor(("...", "classes"), maskable=True), **TARGETS}
    outputs: ClassVar = {"y": Tensor(ANY, note="a scalar, or with `reduction=none` as `target`")}
    may_be_empty: ClassVar = ANY

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        inputs = {"x": x, "target": x[:-1], "class_weights": x[-1:]}
        return Shapes(inputs, {"y": x[:-1] if self.reduction == "none" else ()})

    def axes(self, name: str) -> tuple[str, ...]:
        return () if name == "y" and self.reduction != "none" else super().axes(name)

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return {"target": (0, shapes.inputs["class_weights"][0] - 1)}

    def ignored_indices(self) -> dict[str, int]:
        return {} if self.ignore_index is None else {"target": self.ignore_index}

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        return {"class_weights": (0.25, 2.0)}


class LinearCrossEntropy(CrossEntropy, frozen=True, kw_only=True):
    """The last dense layer and its loss as one kernel, which need not hold all the logits.

    y = cross_entropy(x @ kernel + bias, target)
    """

    classes: Annotated[int, doc("Size of the vocabulary.", gt=0)]
    bias: Annotated[bool, doc("Whether there is a bias.")] = False

    inputs: ClassVar = {"x": Tensor(("...", "features")), **TARGETS}
    weights: ClassVar = {"kernel": Tensor(("features", "classes")), "bias": Tensor(("classes",))}
    multiplies: ClassVar = True

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        loss = super().shapes({"x": (*x[:-1], self.classes)})
        weights: dict[str, Shape] = {"kernel": (x[-1], self.classes)}
        if self.bias:
            weights["bias"] = (self.classes,)
        return Shapes(loss.inputs | {"x": x}, loss.outputs, weights)

    def workspace(self, shapes: Shapes) -> Shape:
        return *shapes.inputs["target"], self.classes
