"""Ops that score every pair of positions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, ClassVar

from backproof.ops.declaration import Op, Shapes, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape


class Attention(Op, frozen=True, kw_only=True):
    """Scaled dot-product attention, without projections.

    The last axis of each input is cut into `heads` consecutive blocks, and the heads' outputs
    are joined in the same way. For each head, with `d = features / heads`:

        y = softmax(query @ key.T / sqrt(d)) @ value

    The softmax leaves out keys from a sample's length on and, if `causal`, keys after the query.
    """

    heads: Annotated[int, doc("Divides the last axis of each input.", gt=0)] = 1
    causal: Annotated[bool, doc("Query `t` sees keys up to `t`. Needs as many of each.")] = False

    inputs: ClassVar = {
        "query": Tensor(("batch", "queries", "features")),
        "key": Tensor(("batch", "keys", "features")),
        "value": Tensor(("batch", "keys", "values")),
        "lengths": Tensor(("batch",), "index", optional=True, note="each from 1 to keys"),
    }
    multiplies: ClassVar = True
    outputs: ClassVar = {"y": Tensor(("batch", "queries", "values"))}
    may_be_empty: ClassVar = ("batch", "queries")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        batch, queries, features = query = shape_of(given, "query", 3)
        _, keys, values = shape_of(given, "value", 3)
        if features % self.heads or values % self.heads:
            raise ValueError("heads must divide the last axis of each input")
        if self.causal and queries != keys:
            raise ValueError("causal attention needs as many queries as keys")
        inputs = {"query": query, "key": (batch, keys, features), "value": (batch, keys, values)}
        return Shapes(inputs | {"lengths": (batch,)}, {"y": (batch, queries, values)})

    def workspace(self, shapes: Shapes) -> Shape:
        return self.heads, *shapes.inputs["query"][:2], shapes.inputs["key"][1]

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return {"lengths": (1, shapes.inputs["key"][1])}

    def draw_sizes(self, choose: Callable[[Sequence[int]], int]) -> dict[str, Shape]:
        return {axis: (self.heads * choose(range(1, 5)),) for axis in ("features", "values")}


class Biaffine(Op, frozen=True, kw_only=True):
    """The pair scorer of Dozat and Manning's parser (2017). A bias appends a 1 to its input.

    y[b, u, t, s] = x[b, t] @ kernel[u] @ other[b, s]
    """

    units: Annotated[int, doc("Scores for each pair.", gt=0)] = 1
    x_bias: Annotated[bool, doc("Append a 1 to `x`.")] = True
    other_bias: Annotated[bool, doc("Append a 1 to `other`.")] = True

    inputs: ClassVar = {
        "x": Tensor(("batch", "t", "features")),
        "other": Tensor(("batch", "s", "others")),
    }
    weights: ClassVar = {"kernel": Tensor(("units", "features + x_bias", "others + other_bias"))}
    multiplies: ClassVar = True
    outputs: ClassVar = {"y": Tensor(("batch", "units", "t", "s"))}
    may_be_empty: ClassVar = ("batch", "t", "s")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x, other = shape_of(given, "x", 3), shape_of(given, "other", 3)
        return Shapes(
            {"x": x, "other": (x[0], *other[1:])},
            {"y": (x[0], self.units, x[1], other[1])},
            {"kernel": (self.units, x[2] + self.x_bias, other[2] + self.other_bias)},
        )

    def workspace(self, shapes: Shapes) -> Shape:
        return self.units, *shapes.inputs["x"][:2], shapes.inputs["other"][2]
