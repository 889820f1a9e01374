"""The functions that the scripts of large cases are written with."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from backproof.generate.authoring import NodeDraft, node, step, wire
from backproof.model.options import with_defaults
from backproof.model.recipe import Pattern, Recipe
from backproof.model.spec import Optimizer, Spec
from backproof.tensors.arrays import Shape
from backproof.tensors.names import family_of
from backproof.tensors.strides import Layout


def edges(*axes: int, high: float | None = None) -> Pattern:
    return Pattern(edges=axes, high=high)


def positive(high: float = 1.0) -> Pattern:
    """A sum of these keeps growing, until an accumulator with few bits stops following it."""
    return Pattern(kind="positive", low=high / 2, high=high)


def large(
    id: str,
    about: str,
    shapes: Mapping[str, Shape],
    patterns: Mapping[str, Pattern] | None = None,
    *,
    nodes: Sequence[NodeDraft] = (),
    loss: str | None = None,
    optimizer: Optimizer | None = None,
    rates: Sequence[float | None] = (None,),
    masters: bool = False,
    strides: Mapping[str, Layout] | None = None,
) -> Recipe:
    """One step for each learning rate. `patterns` has globs for the ends of tensors' names."""
    steps = tuple(step(learning_rate=rate).spec for rate in rates)
    spec = Spec(id=id, about=about, nodes=wire(nodes), loss=loss, optimizer=optimizer, steps=steps)
    spec = replace(spec, strides=dict(strides or {}))
    globs = {f"*{end}": pattern for end, pattern in (patterns or {}).items()}
    return Recipe(spec=with_defaults(spec), shapes=dict(shapes), patterns=globs, masters=masters)


def layer(
    id: str,
    about: str,
    inputs: Mapping[str, Shape],
    patterns: Mapping[str, Pattern] | None = None,
    *,
    op: str | None = None,
    views: Mapping[str, Layout] | None = None,
    **options: Any,
) -> Recipe:
    """One forward and backward pass of one op, which is the family's unless `op` names it.

    `views` is the case's `strides`, without the node's name.
    """
    op = op or family_of(id)
    shapes = {f"{op}/input/{port}": shape for port, shape in inputs.items()}
    strides = {f"{op}/{name}": layout for name, layout in (views or {}).items()}
    return large(id, about, shapes, patterns, nodes=[node(op, **options)], strides=strides)
