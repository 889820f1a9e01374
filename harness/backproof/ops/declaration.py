"""How an op is declared. Validation, data drawing, `show` and the reference derive from this."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Literal, Protocol, TypeVar

import msgspec

from backproof.ops.traits import Trait, option_trait
from backproof.system.errors import InvalidCase
from backproof.system.suggestions import did_you_mean
from backproof.tensors.arrays import Shape


def doc(text: str, typical: Sequence[float] = (), **limits: Any) -> msgspec.Meta:
    """Describe an option, with limits such as `gt=0`.

    A search draws its numbers from `typical`, where its type and limits would be a poor guide.
    """
    return msgspec.Meta(description=text, extra={"typical": typical} if typical else None, **limits)


class SizeSource(Protocol):
    """Where a random instance gets its sizes."""

    def size(self, name: str) -> int:
        """A size of 1 or more, which a user can pin by this name."""

    def axes(self, least: Sequence[int]) -> Shape:
        """A size for each axis of `...`, which is mostly no smaller than its entry of `least`."""

    def rank(self, least: int, most: int) -> int:
        """How many axes `...` stands for."""


@dataclass(frozen=True)
class Tensor:
    """An input, weight or output of an op."""

    axes: tuple[str, ...]
    """Their names; equal names have equal sizes. `...` stands for any number of axes."""
    kind: Literal["real", "constant", "state", "index", "mask"] = "real"
    """An index is int64, and the others have the run's dtype. Only a real one has a gradient.

    A mask holds 0 and 1, and is ignored at inference. The first step gives a state, and each later
    one that does not takes it from the output that the op `carries`.
    """
    optional: bool = False
    note: str = ""
    exact: bool = False
    """Its ties and kinks count, so noisy runs take a given one as it is."""
    maskable: bool = False
    """It holds logits, of which a case may mask some with minus infinity."""
    broadcasts: bool = False
    """Some of its axes may have the size 1, and are then repeated."""

    @property
    def differentiable(self) -> bool:
        return self.kind == "real"


ANY = ("...",)
SEQUENCE = ("batch", "time", "features")


@dataclass(frozen=True)
class Shapes:
    """The tensors of one node. An input that the options rule out is absent."""

    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    weights: dict[str, Shape] = field(default_factory=dict)


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The fields are options, and the docstring gives the equations.

    `__post_init__` raises `ValueError` for a combination of options that means nothing.
    """

    family: ClassVar[str] = ""
    """The heading under which the reference describes what this and its heirs share."""

    def trait(self, name: str, default: Any) -> Trait | None:
        """How a diagnosis speaks of one option's value."""
        return option_trait(name, getattr(self, name), default)

    def traits(self) -> Iterator[Trait]:
        for name, default in defaults(type(self)).items():
            yield from filter(None, [self.trait(name, default)])
            if isinstance(default, str) and getattr(self, name) != default:
                yield Trait(f"{name} other than {default}", broad=True)


class Op(Options, frozen=True):
    inputs: ClassVar[dict[str, Tensor]]
    outputs: ClassVar[dict[str, Tensor]]
    weights: ClassVar[dict[str, Tensor]] = {}
    carries: ClassVar[dict[str, str]] = {}
    """For each input that can be carried over, the previous step's output that fills it."""
    multiplies: ClassVar[bool] = False
    """Whether it has matrix products, which hardware may compute at a lower precision."""
    frequency: ClassVar[int] = 1
    """How often a search puts it beside another op: as often as compilers meet it there."""
    may_be_empty: ClassVar[tuple[str, ...]] = ("batch",)
    """The axes of its inputs that may have the size 0."""

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        """Derive all shapes from those of the given inputs, or raise `ValueError`."""
        raise NotImplementedError

    def workspace(self, shapes: Shapes) -> Shape:
        """What a plain kernel holds meanwhile, if that can dwarf the inputs and outputs."""
        return ()

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        """The least and the greatest value of each `index` input."""
        return {}

    def ignored_indices(self) -> dict[str, int]:
        """For an `index` input, a value that marks an entry as absent, in its range or not."""
        return {}

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        """For inputs and weights that must be positive, a range to draw them from."""
        return {}

    def axes(self, name: str) -> tuple[str, ...]:
        """The axes of a tensor, and so of its gradient, under these options."""
        return (self.inputs | self.outputs | self.weights)[name].axes

    def blocks(self, name: str) -> str:
        """If a tensor's last axis holds several gates, a letter for each."""
        return ""

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        """For a random instance: the sizes of those axes that cannot have just any size."""
        return {}

    def frozen_rows(self) -> dict[str, int]:
        """Rows of weights whose gradient is zero by definition, whatever the derivative is."""
        return {}

    def has_sparse_gradient(self) -> bool:
        return False


@cache
def defaults(kind: type[msgspec.Struct]) -> dict[str, Any]:
    """Each field's default, or `msgspec.NODEFAULT`."""
    return {
        one.name: one.default if one.default_factory is msgspec.NODEFAULT else one.default_factory()
        for one in msgspec.structs.fields(kind)
    }


def shape_of(given: Mapping[str, Shape], name: str, *ranks: int) -> Shape:
    """Return the shape of an input that must be there, with one of these ranks if any is named."""
    if name not in given:
        raise ValueError(f"the input {name} is missing")
    shape = given[name]
    if len(shape) not in ranks if ranks else not shape:
        wanted = " or ".join(map(str, ranks)) or "1 or more"
        raise ValueError(f"{name} has shape {list(shape)}, but needs {wanted} axes")
    return shape


O = TypeVar("O", bound=Options)  # noqa: E741


def declared(table: Mapping[str, type[O]], kind: str, options: Mapping[str, Any]) -> O:
    """Look up an op or optimizer and validate its options."""
    if kind not in table:
        hint = did_you_mean(kind, table) or f" Known: {', '.join(table)}."
        raise InvalidCase(f"{kind!r} is not declared.{hint}")
    fields = table[kind].__struct_fields__
    for name, value in options.items():
        if name not in fields:
            raise InvalidCase(f"{kind} has no option {name!r}.{did_you_mean(name, fields)}")
        if isinstance(value, float) and not math.isfinite(value):  # JSON cannot hold it
            raise InvalidCase(f"the option {name} of {kind} is not finite")
    try:
        return msgspec.convert(options, table[kind])
    except msgspec.ValidationError as error:
        raise InvalidCase(f"bad options for {kind}: {error}") from None
