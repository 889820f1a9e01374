"""The activations that layers accept, and the ops that apply one alone."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias

from backproof.ops.declaration import ANY, Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape

CellActivation: TypeAlias = Literal[
    "linear", "tanh", "sigmoid", "relu", "softsign", "hard_sigmoid", "hard_sigmoid_fifth"
]
"""Those of a recurrent cell."""
Activation: TypeAlias = Literal[
    CellActivation, "gelu", "gelu_tanh", "silu", "softplus", "elu", "leaky_relu"
]
NEGATIVE_SLOPE = 0.01

EQUATIONS = {
    "linear": "z",
    "tanh": "tanh(z)",
    "sigmoid": "1 / (1 + exp(-z))",
    "relu": "max(z, 0)",
    "softsign": "z / (1 + abs(z))",
    "hard_sigmoid": "clip(z / 6 + 0.5, 0, 1), as in Keras 3 and PyTorch",
    "hard_sigmoid_fifth": "clip(z / 5 + 0.5, 0, 1), as in Keras 2 and ONNX",
    "gelu": "z * (1 + erf(z / sqrt(2))) / 2, the default in Keras and PyTorch",
    "gelu_tanh": "z * (1 + tanh(sqrt(2 / pi) * (z + 0.044715 * z^3))) / 2, the default in JAX",
    "silu": "z / (1 + exp(-z))",
    "softplus": "log(1 + exp(z))",
    "elu": "z if z > 0, else alpha * (exp(z) - 1); in a layer, alpha is 1",
    "leaky_relu": "z if z > 0, else negative_slope * z; in a layer, negative_slope is 0.01",
}


class Activate(Op, frozen=True, kw_only=True):
    """An activation alone. At a kink of `relu` or a hard sigmoid, the slope is 0.

    y = function(x)

    With an `alpha` other than 1, `elu` has a kink at 0, and no shipped case sits on it.
    """

    function: Annotated[Activation, doc("Applied to each element.")]
    negative_slope: Annotated[
        float, doc("Of `leaky_relu`. Keras's function has 0.2, and its layer 0.3.", ge=0, lt=1)
    ] = NEGATIVE_SLOPE
    alpha: Annotated[float, doc("Of `elu`, which tends to `-alpha`.", gt=0)] = 1.0
    slope_at_zero: Annotated[
        Literal["left", "right"] | None,
        doc(
            "The side whose slope `leaky_relu` has at 0: left in PyTorch and TensorFlow, right in "
            "JAX. Null is for cases with no argument at 0."
        ),
    ] = None

    frequency: ClassVar = 20
    inputs: ClassVar = {"x": Tensor(ANY, exact=True)}
    outputs: ClassVar = {"y": Tensor(ANY)}
    may_be_empty: ClassVar = ANY

    def __post_init__(self) -> None:
        usual = math.isclose(self.negative_slope, NEGATIVE_SLOPE, rel_tol=1e-7)  # or in float32
        if (self.slope_at_zero or not usual) and self.function != "leaky_relu":
            raise ValueError("only leaky_relu takes negative_slope and slope_at_zero")
        if self.alpha != 1 and self.function != "elu":
            raise ValueError("only elu takes alpha")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        return Shapes({"x": x}, {"y": x})


class Softmax(Op, frozen=True, kw_only=True):
    """The softmax along one axis, or its logarithm.

    y = exp(x) / sum(exp(x))
    y = x - log(sum(exp(x)))        if log
    """

    axis: Annotated[int, doc("The axis of the sums. A negative one counts from the end.")] = -1
    log: Annotated[bool, doc("Give the logarithm.")] = False

    frequency: ClassVar = 4
    inputs: ClassVar = {"x": Tensor(ANY, maskable=True)}
    outputs: ClassVar = {"y": Tensor(ANY)}
    may_be_empty: ClassVar = ANY

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        if not -len(x) <= self.axis < len(x):
            raise ValueError(f"x has shape {list(x)}, and so no axis {self.axis}")
        if not x[self.axis]:
            raise ValueError("the axis of a softmax cannot be empty")
        return Shapes({"x": x}, {"y": x})


class GLU(Op, frozen=True, kw_only=True):
    """A gated linear unit: SwiGLU with `silu`, and GeGLU with a GELU (Shazeer, 2020).

        y = function(x) * other

    If `packed`, there is no `other`: the two halves of the last axis of `x` take the two roles.
    """

    function: Annotated[
        Literal["silu", "gelu", "gelu_tanh", "sigmoid"], doc("The gate's activation.")
    ] = "silu"
    packed: Annotated[
        Literal["gate_first", "gate_last"] | None,
        doc("The gate is the first half in fused Llama kernels, and the last in PyTorch's `glu`."),
    ] = None

    inputs: ClassVar = {
        "x": Tensor(("...", "features"), note="with twice the features if `packed`"),
        "other": Tensor(("...", "features"), note="absent if `packed`"),
    }
    outputs: ClassVar = {"y": Tensor(("...", "features"))}
    may_be_empty: ClassVar = ANY

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        if not self.packed:
            return Shapes({"x": x, "other": x}, {"y": x})
        if x[-1] % 2:
            raise ValueError(f"a packed x needs an even last axis, but has {x[-1]}")
        return Shapes({"x": x}, {"y": (*x[:-1], x[-1] // 2)})

    def axes(self, name: str) -> tuple[str, ...]:
        return ("...", "2 * features") if self.packed and name == "x" else super().axes(name)

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        return {"2 * features": (2 * source.size("features"),)}
