"""A recipe at other sizes. Equal numbers are taken for one size, so shapes stay consistent."""

from collections.abc import Mapping

from msgspec.structs import replace

from backproof.model.options import op_of
from backproof.model.recipe import Recipe
from backproof.tensors.names import parse, role_of, weight_of

WEIGHTS = 0
"""Stands, among sizes, for the number of weights in an optimizer case."""


def sizes_of(recipe: Recipe) -> dict[int, tuple[str, int]]:
    """For each size, a name and its value."""
    found = {}
    ops = {node.name: op_of(node) for node in recipe.spec.nodes}
    if not ops:
        found[WEIGHTS] = "the number of weights", len(_weights(recipe))
    for node in recipe.spec.nodes:
        found |= {v: (name, v) for name, v in node.options.items() if type(v) is int and v > 0}
    for name, shape in recipe.shapes.items():
        owner, _, tensor, _ = parse(name)
        axes = ops[owner].axes(tensor) if ops else ()
        for axis, size in enumerate(shape):
            named = len(axes) == len(shape) and axes[axis] != "..."
            found.setdefault(size, (axes[axis] if named else f"axis {axis} of {tensor}", size))
    return found


def resized(recipe: Recipe, sizes: Mapping[int, int]) -> Recipe:
    def option(value: object) -> object:
        return sizes.get(value, value) if type(value) is int and value > 0 else value

    nodes = tuple(
        replace(node, options={name: option(value) for name, value in node.options.items()})
        for node in recipe.spec.nodes
    )
    dropped = set(_weights(recipe)[sizes[WEIGHTS] :]) if WEIGHTS in sizes else ()
    shapes = {
        name: tuple(sizes.get(size, size) for size in shape)
        for name, shape in recipe.shapes.items()
        if weight_of(name) not in dropped
    }
    return replace(recipe, spec=replace(recipe.spec, nodes=nodes), shapes=shapes)


def _weights(recipe: Recipe) -> list[str]:
    return [name for name in recipe.shapes if role_of(name) == "weight"]
