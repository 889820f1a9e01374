"""Ops that pick rows of a weight by index."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias

from backproof.ops.declaration import ANY, Op, Shapes, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape

Sparse: TypeAlias = Annotated[
    bool,
    doc("The optimizer gets the matrix's gradient as the rows that were used. `grad` is dense."),
]


class Embedding(Op, frozen=True, kw_only=True):
    """A table look-up. A row that is used several times gets the sum of the gradients.

        y[...] = table[indices[...]]

    The gradient of the padding row is zero.
    """

    rows: Annotated[int, doc("Size of the vocabulary.", gt=0)]
    units: Annotated[int, doc("Size of a row.", gt=0)]
    padding_index: Annotated[
        int | None, doc("A row that is never trained.", (0, 0, 1, 2, 3, 7))
    ] = None
    padding_output: Annotated[
        Literal["stored", "zeros"], doc("The padding row's output: PyTorch's, or Paddle's.")
    ] = "stored"
    sparse: Sparse = False

    inputs: ClassVar = {"indices": Tensor(ANY, "index", note="each from 0 to rows - 1")}
    weights: ClassVar = {"table": Tensor(("rows", "units"))}
    outputs: ClassVar = {"y": Tensor(("...", "units"))}
    may_be_empty: ClassVar = ANY

    def __post_init__(self) -> None:
        if self.padding_index is None and self.padding_output != "stored":
            raise ValueError("padding_output needs a padding_index")
        if not 0 <= (self.padding_index or 0) < self.rows:
            raise ValueError("padding_index must be a row of the table")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        indices = shape_of(given, "indices")
        weights: dict[str, Shape] = {"table": (self.rows, self.units)}
        return Shapes({"indices": indices}, {"y": (*indices, self.units)}, weights)

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return {"indices": (0, self.rows - 1)}

    def has_sparse_gradient(self) -> bool:
        return self.sparse

    def frozen_rows(self) -> dict[str, int]:
        return {} if self.padding_index is None else {"table": self.padding_index}


class HSigmoid(Op, frozen=True, kw_only=True):
    """Hierarchical sigmoid loss: a logistic loss at each inner node on a sample's path.

        z = x . kernel[node] + bias[node]
        y = sum over the path of softplus(z) - bit * z

    In the default tree, with `c = target + classes`, for each `j < bit_length(c) - 1` the node is
    `(c >> (j + 1)) - 1` and the bit is `(c >> j) & 1`. In a custom tree, `path` lists the nodes and
    `codes` the bits, and a path ends at its first -1.
    """

    classes: Annotated[int, doc("Leaves of the tree, which has one inner node fewer.", ge=2)]
    tree: Annotated[Literal["default", "custom"], doc("Where the paths come from.")] = "default"
    bias: Annotated[bool, doc("Whether there is a bias.")] = True
    sparse: Sparse = False

    inputs: ClassVar = {
        "x": Tensor(("batch", "features")),
        "target": Tensor(
            ("batch",), "index", note="each from 0 to classes - 1, in the default tree"
        ),
        "path": Tensor(("batch", "depth"), "index", note="in a custom tree"),
        "codes": Tensor(("batch", "depth"), "index", note="each 0 or 1, in a custom tree"),
    }
    weights: ClassVar = {
        "kernel": Tensor(("classes - 1", "features")),
        "bias": Tensor(("classes - 1",)),
    }
    multiplies: ClassVar = True
    outputs: ClassVar = {"y": Tensor(("batch", "1"))}

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        batch, features = x = shape_of(given, "x", 2)
        inputs: dict[str, Shape] = {"x": x, "target": (batch,)}
        if self.tree == "custom":
            table = (batch, shape_of(given, "path", 2)[1])
            inputs = {"x": x, "path": table, "codes": table}
        weights: dict[str, Shape] = {"kernel": (self.classes - 1, features)}
        if self.bias:
            weights["bias"] = (self.classes - 1,)
        return Shapes(inputs, {"y": (batch, 1)}, weights)

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return {"target": (0, self.classes - 1), "path": (-1, self.classes - 2), "codes": (0, 1)}

    def has_sparse_gradient(self) -> bool:
        return self.sparse

    def workspace(self, shapes: Shapes) -> Shape:
        return *shapes.inputs.get("path", ()), shapes.inputs["x"][1]
