"""The fully connected layer."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from backproof.ops.activations import Activation
from backproof.ops.declaration import Op, Shapes, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape


class Dense(Op, frozen=True, kw_only=True):
    """A fully connected layer over the last axis.

    y = activation(x @ kernel + bias)
    """

    units: Annotated[int, doc("Size of the output's last axis.", gt=0)]
    bias: Annotated[bool, doc("Whether there is a bias.")] = True
    activation: Annotated[Activation, doc("Applied last.")] = "linear"

    inputs: ClassVar = {"x": Tensor(("...", "features"))}
    weights: ClassVar = {"kernel": Tensor(("features", "units")), "bias": Tensor(("units",))}
    multiplies: ClassVar = True
    frequency: ClassVar[int] = 10
    may_be_empty: ClassVar[tuple[str, ...]] = ("...", "features")
    outputs: ClassVar = {"y": Tensor(("...", "units"))}

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        weights: dict[str, Shape] = {"kernel": (x[-1], self.units)}
        if self.bias:
            weights["bias"] = (self.units,)
        return Shapes({"x": x}, {"y": (*x[:-1], self.units)}, weights)


class WeightNormDense(Dense, frozen=True):
    """A dense layer with weight normalisation (Salimans and Kingma, 2016).

    kernel[:, u] = gain[u] * direction[:, u] / norm(direction[:, u])
    """

    frequency: ClassVar = 1
    weights: ClassVar = {
        "direction": Tensor(("features", "units")),
        "gain": Tensor(("units",)),
        "bias": Tensor(("units",)),
    }
    may_be_empty: ClassVar = ("...",)

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        plain = super().shapes(given)
        weights = {"direction": plain.weights.pop("kernel"), "gain": (self.units,)}
        return Shapes(plain.inputs, plain.outputs, weights | plain.weights)
