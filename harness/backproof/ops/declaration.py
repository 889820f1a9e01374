"""How an op is declared. Validation, data drawing, `show` and the reference derive from this."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

import msgspec

from backproof.system.errors import InvalidCase
from backproof.system.suggestions import did_you_mean
from backproof.tensors.arrays import Array, Shape


def doc(text: str, **limits: Any) -> msgspec.Meta:
    """Describe an option, with limits such as `gt=0`."""
    return msgspec.Meta(description=text, **limits)


@dataclass(frozen=True)
class Port:
    """An input of an op. Only a `real` input has a gradient; a `mask` holds 0 and 1."""

    layout: str
    kind: Literal["real", "index", "mask"] = "real"
    optional: bool = False


@dataclass(frozen=True)
class Shapes:
    """The tensors of one node. An input that the options rule out is absent."""

    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    weights: dict[str, Shape] = field(default_factory=dict)


@dataclass(frozen=True)
class Axes:
    """What a tensor's axes mean, for saying where in it an error sits."""

    batch: int | None = None
    time: int | None = None
    gates: str = ""
    """A letter for each block of the last axis."""


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The fields are options, and the docstring gives the equations.

    `__post_init__` raises `ValueError` for a combination of options that means nothing.
    """


class Op(Options, frozen=True):
    inputs: ClassVar[dict[str, Port]]
    outputs: ClassVar[dict[str, str]]
    """The layout of each output."""
    weights: ClassVar[dict[str, str]] = {}
    """The layout of each weight."""
    carries: ClassVar[dict[str, str]] = {}
    """For each input that can be carried over, the previous step's output that fills it."""

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        """Derive all shapes from those of the given inputs, or raise `ValueError`."""
        raise NotImplementedError

    def workspace(self, shapes: Shapes) -> Shape:
        """What a plain kernel holds meanwhile, if that can dwarf the inputs and outputs."""
        return ()

    def check_indices(self, indices: Mapping[str, Array], shapes: Shapes) -> None:
        """Raise `ValueError` if an `index` input is out of range."""

    def axes(self, name: str) -> Axes:
        """For an input, output or weight, and so for its gradient."""
        layout = self.inputs[name].layout if name in self.inputs else self.outputs.get(name, "")
        timed = layout.startswith("[batch, time")
        return Axes(0 if layout.startswith("[batch") else None, 1 if timed else None)

    def frozen_rows(self) -> dict[str, int]:
        """Rows of weights whose gradient is zero by definition, whatever the derivative is."""
        return {}


def axes(given: Mapping[str, Shape], name: str, *ranks: int) -> Shape:
    """Return the shape of an input that must be there, with one of these ranks if any is named."""
    if name not in given:
        raise ValueError(f"the input {name} is missing")
    shape = given[name]
    if len(shape) not in ranks if ranks else not shape:
        wanted = " or ".join(map(str, ranks)) or "1 or more"
        raise ValueError(f"{name} has shape {list(shape)}, but needs {wanted} axes")
    return shape


def check_range(name: str, values: Array, low: int, high: int) -> None:
    if values.min() < low or values.max() > high:
        raise ValueError(f"{name} must lie between {low} and {high}")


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
