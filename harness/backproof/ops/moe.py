"""A mixture of experts, with its router."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from backproof.ops.declaration import Op, Shapes, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape


class MoE(Op, frozen=True, kw_only=True):
    """A mixture of SwiGLU experts. Each row of `x` is a token, and no token is dropped.

    A token goes to the `top_k` experts with the largest `p`, or to its `choices` if they are
    given. Frameworks break ties in `p` differently, so no case has one. The sums are over the
    token's experts:

        p = softmax(x @ router)
        gate[e] = p[e] / sum(p) if renormalize else p[e]
        expert[e] = (silu(x @ gate_kernel[e]) * (x @ up_kernel[e])) @ down_kernel[e]
        y = sum(gate * expert)

    The balance loss is the Switch Transformer's, without a coefficient. `count[e]` is the number
    of tokens that go to expert `e`, and has no gradient. The sum is over all experts, and the mean
    over all tokens:

        load = count / (tokens * top_k) if balance_over == "assignments" else count / tokens
        balance_loss = experts * sum(load * mean(p))
    """

    experts: Annotated[
        int,
        doc("Number of experts.", (1, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17, 33, 65), gt=0, le=4096),
    ]
    units: Annotated[int, doc("Hidden width of each expert.", gt=0)]
    top_k: Annotated[int, doc("Experts for each token.", gt=0)] = 2
    renormalize: Annotated[
        bool, doc("A token's gates add up to 1 (Mixtral), or stay as in `p` (Switch, OLMoE).")
    ] = True
    balance_over: Annotated[
        Literal["assignments", "tokens"],
        doc("The loads add up to 1 (Megatron, DeepSeek) or to `top_k` (Hugging Face)."),
    ] = "assignments"

    inputs: ClassVar = {
        "x": Tensor(("...", "features")),
        "choices": Tensor(("...", "top_k"), "index", optional=True, note="each below experts"),
    }
    weights: ClassVar = {
        "router": Tensor(("features", "experts")),
        "gate_kernel": Tensor(("experts", "features", "units")),
        "up_kernel": Tensor(("experts", "features", "units")),
        "down_kernel": Tensor(("experts", "units", "features")),
    }
    outputs: ClassVar = {"y": Tensor(("...", "features")), "balance_loss": Tensor(())}
    multiplies: ClassVar = True
    may_be_empty: ClassVar = ()  # The balance loss is a mean over the tokens.

    def __post_init__(self) -> None:
        if self.top_k > self.experts:
            raise ValueError(f"top_k is {self.top_k}, but there are only {self.experts} experts")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        inward = (self.experts, x[-1], self.units)
        weights = {
            "router": (x[-1], self.experts),
            "gate_kernel": inward,
            "up_kernel": inward,
            "down_kernel": (self.experts, self.units, x[-1]),
        }
        inputs = {"x": x, "choices": (*x[:-1], self.top_k)}
        return Shapes(inputs, {"y": x, "balance_loss": ()}, weights)

    def workspace(self, shapes: Shapes) -> Shape:
        *tokens, features = shapes.inputs["x"]
        return math.prod(tokens), max(self.experts, self.top_k * max(features, self.units))

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return {"choices": (0, self.experts - 1)}
