"""A user's own op, which its options describe."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeAlias

from backproof.ops.declaration import ANY, Op, Shapes, Tensor, doc
from backproof.ops.traits import Trait
from backproof.tensors.arrays import Shape
from backproof.tensors.names import WORD

Kind: TypeAlias = Literal["real", "constant", "index", "mask"]
Size: TypeAlias = Annotated[int, doc("The size of an axis.", ge=0, lt=2**31)]
Sizes: TypeAlias = Annotated[tuple[Size, ...], doc("A shape.", max_length=16)]


class Function(Op, frozen=True):
    """Whatever its author's reference computes: `results = name(*arguments, **keywords)`."""

    name: Annotated[str, doc("Tells a backend which function to call.")]
    arguments: Annotated[dict[str, Kind], doc("The inputs in their order, and the kind of each.")]
    results: Annotated[dict[str, tuple[Kind, Sizes]], doc("Each output's kind and shape.")]
    keywords: Annotated[dict[str, Any], doc("The keyword arguments.")] = {}

    multiplies = True
    may_be_empty = ANY

    def __post_init__(self) -> None:
        for name in (self.name, *self.arguments, *self.results):
            if not WORD.fullmatch(name):
                raise ValueError(f"the name {name!r} is not a plain word")

    @property
    def inputs(self) -> dict[str, Tensor]:  # type: ignore[override]
        return {name: Tensor(ANY, kind) for name, kind in self.arguments.items()}

    @property
    def outputs(self) -> dict[str, Tensor]:  # type: ignore[override]
        return {name: Tensor(ANY, kind) for name, (kind, _) in self.results.items()}

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        if missing := [name for name in self.arguments if name not in given]:
            raise ValueError(f"the input {missing[0]} is missing")
        outputs = {name: shape for name, (_, shape) in self.results.items()}
        return Shapes({name: given[name] for name in self.arguments}, outputs)

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return dict.fromkeys(self.arguments, (-(2**63), 2**63 - 1))

    def traits(self) -> Iterator[Trait]:
        return iter(())
