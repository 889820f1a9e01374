"""Draw a large case from its recipe."""

import hashlib
import math
from fnmatch import fnmatchcase
from typing import NamedTuple

from backproof.generate.drawing import seed_of
from backproof.generate.patterns import draw_indices, draw_values
from backproof.model.case import Case, assemble
from backproof.model.limits import MAX_PARTS, MAX_STEP, at_most, check_spec, count_elements
from backproof.model.options import op_of
from backproof.model.plan import node_shapes
from backproof.model.recipe import Pattern, Recipe
from backproof.ops import LOSSES
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Array, Shape
from backproof.tensors.names import qualify, role_of, with_role


class _Wanted(NamedTuple):
    shape: Shape
    pattern: Pattern = Pattern()
    high: float = 1.0
    index_range: tuple[int, int] | None = None


def build(recipe: Recipe) -> Case:
    """Draw the arrays. Each has a seed made of the id, the step and its name."""
    spec = recipe.spec
    check_spec(spec)
    wanted = _graph_tensors(recipe) if spec.nodes else _optimizer_tensors(recipe)
    elements = count_elements((name, one.shape) for name, one in wanted.items())
    at_most(MAX_STEP, elements * len(spec.steps), "elements to draw")
    at_most(MAX_PARTS, len(wanted) * len(spec.steps), "tensors to draw")

    def drawn(name: str, when: object) -> Array:
        shape, usual, high, index_range = wanted[name]
        matching = (one for glob, one in recipe.patterns.items() if fnmatchcase(name, glob))
        pattern, seed = next(matching, usual), seed_of(spec.id, when, name)
        for axis in (*pattern.edges, *pattern.constant):
            if not -len(shape) <= axis < len(shape):
                raise InvalidCase(f"{name} has no axis {axis}, which its pattern names")
        if index_range:
            return draw_indices(pattern, shape, seed, *index_range)
        return draw_values(pattern, shape, seed, high)

    weights = {name: drawn(name, "initial") for name in wanted if role_of(name) == "weight"}
    masters = {with_role(name, "master"): w for name, w in weights.items() if recipe.masters}
    steps = [
        {name: drawn(name, number) for name in wanted if name not in weights}
        for number in range(len(spec.steps))
    ]
    return assemble(spec, weights | masters, steps)


def _graph_tensors(recipe: Recipe) -> dict[str, _Wanted]:
    known, wanted = dict(recipe.shapes), {}
    for node in recipe.spec.nodes:
        shapes = node_shapes(node, op := op_of(node), known)
        for port, shape in shapes.inputs.items():
            if (name := f"{node.name}/input/{port}") in recipe.shapes:
                pattern = Pattern(kind="mask" if op.inputs[port].kind == "mask" else "signed")
                wanted[name] = _Wanted(shape, pattern, 1.0, op.index_ranges(shapes).get(port))
        for name, shape in qualify(shapes.weights, node.name, "weight").items():
            wanted[name] = _Wanted(shape, high=min(0.5, math.sqrt(3 / math.prod(shape[:-1]))))
        known |= qualify(shapes.outputs, node.name, "output")
    if recipe.spec.loss not in LOSSES:
        outputs = {k: v for k, v in shapes.outputs.items() if op.outputs[k].differentiable}
        seeded = qualify(outputs, node.name, "upstream")
        return wanted | {name: _Wanted(shape) for name, shape in seeded.items()}
    label = Pattern(kind=LOSSES[recipe.spec.loss].label)
    return wanted | {"label": _Wanted(shapes.outputs["y"], label)}


def _optimizer_tensors(recipe: Recipe) -> dict[str, _Wanted]:
    wanted = {}
    for name, shape in recipe.shapes.items():
        if role_of(name) == "weight":
            rows = recipe.shapes.get(with_role(name, "rows"), ()) if shape else ()
            wanted[name] = _Wanted(shape)
            wanted[with_role(name, "grad")] = _Wanted((*rows, *shape[len(rows) :]))
            if rows:
                wanted[with_role(name, "rows")] = _Wanted(rows, index_range=(0, shape[0] - 1))
    return wanted


def digest_of(case: Case) -> str:
    """The SHA-256 of all the arrays that the case gives."""
    digest = hashlib.sha256()
    for tensors in (case.initial, *(step.tensors for step in case.steps)):
        for _, value in sorted(tensors.items()):
            digest.update(value.astype(value.dtype.newbyteorder("<"), copy=False).reshape(-1).data)
    return digest.hexdigest()
