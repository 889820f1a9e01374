"""A large case as its spec, a few shapes and patterns, from which all its arrays follow."""

from typing import Annotated, Literal

from msgspec import Meta

from backproof.model.spec import Plain, Spec


class Pattern(Plain, frozen=True, kw_only=True):
    kind: Literal["signed", "positive", "mask", "one_hot", "zipf", "choices"] = "signed"
    """Indices are uniform over their range, or `zipf`: as rare as they are far from its start.

    `choices` differ along the last axis, as the results of a top-k do.
    """
    low: float = 0.0
    high: float | None = None
    """Magnitudes are uniform up to this. Unless it is set, it is 1, or a kernel's unit gain."""
    edges: tuple[int, ...] = ()
    """Along these axes, values are large in the last place and either side of a tile's end."""
    constant: tuple[int, ...] = ()
    """Along these axes, values repeat, so that the tensor can be handed over broadcast."""
    distinct: Annotated[int, Meta(gt=0)] | None = None
    """Indices take only this many values, the last of their range."""


class Recipe(Plain, frozen=True, kw_only=True):
    spec: Spec
    shapes: dict[str, tuple[Annotated[int, Meta(gt=0)], ...]]
    """Of the nodes' inputs. In an optimizer case, of the weights and of any sparse `rows`."""
    patterns: dict[str, Pattern] = {}
    """By glob, of which the first that matches a tensor's name counts."""
    masters: bool = False
