"""The functions that a case script is written with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import replace

from backproof.arrays import Array, Shape, Tensors, is_integer
from backproof.errors import InvalidCase
from backproof.model.case import Case, assemble
from backproof.model.defaults import with_defaults
from backproof.model.names import qualify, role_of, weight_of, with_role
from backproof.model.plan import node_shapes, plan
from backproof.model.spec import Node, Optimizer, Spec, StepSpec
from backproof.ops import OPS
from backproof.ops.declaration import declared
from backproof_gen.drawing import Draw, draw, seed_of

Data: TypeAlias = Draw | Shape | Array | list[Any]
"""A `Draw`; a tuple, which is short for `Draw(shape)`; or the values, as an array or a list."""

_LABELS = {
    "sigmoid_cross_entropy": Draw(kind="positive"),
    "softmax_cross_entropy": Draw(kind="one_hot"),
}


@dataclass(frozen=True)
class NodeDraft:
    node: Node
    chained: bool


@dataclass(frozen=True)
class StepDraft:
    spec: StepSpec
    tensors: Mapping[str, Data]
    same_as: int | None


def node(
    op: str, name: str | None = None, *, sources: Mapping[str, str] | None = None, **options: Any
) -> NodeDraft:
    """A node, named after its op by default. Without `sources`, `x` is the previous node's `y`."""
    return NodeDraft(Node(name or op, op, _float32(options), dict(sources or {})), sources is None)


def optimizer(kind: str, **options: Any) -> Optimizer:
    return Optimizer(kind, _float32(options))


def step(
    tensors: Mapping[str, Data] | None = None,
    *,
    learning_rate: float | None = None,
    mode: Literal["train", "infer"] = "train",
    carry: bool = False,
    checked: bool = True,
    same_as: int | None = None,
) -> StepDraft:
    """A step with its given tensors. `same_as` draws the data of the step with that number.

    Masks, the label, and the gradients of an optimizer case are drawn unless they are given.
    """
    rate = None if learning_rate is None else _rounded(learning_rate)
    spec = StepSpec(mode=mode, learning_rate=rate, carry=carry, checked=checked)
    return StepDraft(spec, dict(tensors or {}), same_as)


def case(
    id: str,
    about: str = "",
    *,
    steps: Sequence[StepDraft],
    nodes: Sequence[NodeDraft] = (),
    initial: Mapping[str, Data] | None = None,
    loss: str | None = None,
    optimizer: Optimizer | None = None,
    float32: Sequence[str] = (),
    exact: Sequence[str] = (),
    strides: Mapping[str, Literal["transposed", "offset"]] | None = None,
    mesh: Mapping[str, int] | None = None,
    placements: Mapping[str, Sequence[str | None]] | None = None,
    masters: bool = False,
) -> Case:
    """Build a case and validate it. All its numbers are rounded to float32.

    Each tensor's data comes from a seed made of the id, the step and the tensor's name. The
    nodes' weights are drawn unless `initial` gives them, by name or by glob. An optimizer case
    names its weights there, and any slots to resume from. `masters` gives each weight that is
    not in `float32` a master copy.
    """
    try:
        fields = {
            "id": id,
            "about": about,
            "loss": loss,
            "float32": float32,
            "exact": exact,
            "strides": strides or {},
            "mesh": mesh or {},
            "placements": placements or {},
        }
        spec = msgspec.convert(fields, Spec)
        timeline = msgspec.convert(
            [msgspec.to_builtins(s.spec) for s in steps], tuple[StepSpec, ...]
        )
        spec = with_defaults(replace(spec, nodes=_wire(nodes), optimizer=optimizer, steps=timeline))
        weights: dict[str, Shape] = {}
        state = {} if nodes else _draw_initial(id, initial or {}, weights)
        tensors = []
        for draft, origin in zip(steps, _origins(steps), strict=True):
            source = _Source(draft.tensors, id, origin)
            if nodes:
                _draw_graph_step(spec, source, weights)
            else:
                _draw_gradients(source, weights)
            tensors.append(source.finish())
        if nodes:
            state = _draw_initial(id, initial or {}, weights)
    except (InvalidCase, ValueError, msgspec.ValidationError) as error:
        raise InvalidCase(f"invalid case {id!r}: {error}") from None
    if masters:
        state |= {with_role(name, "master"): state[name] for name in weights if name not in float32}
    built = assemble(spec, state, tensors)
    plan(built)
    return built


def _rounded(value: float | np.floating[Any]) -> float:
    with np.errstate(over="ignore"):  # validation names the number that became infinite
        return float(np.float32(value))


def _float32(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _rounded(value) if isinstance(value, float | np.floating) else value
        for name, value in options.items()
    }


def _wire(drafts: Sequence[NodeDraft]) -> tuple[Node, ...]:
    nodes: list[Node] = []
    for draft in drafts:
        reads_x = draft.chained and draft.node.op in OPS and "x" in OPS[draft.node.op].inputs
        chain = {"x": f"{nodes[-1].name}/output/y"} if reads_x and nodes else None
        nodes.append(replace(draft.node, sources=chain or draft.node.sources))
    return tuple(nodes)


def _origins(steps: Sequence[StepDraft]) -> list[int]:
    """For each step, the number that seeds its data."""
    origins = list(range(len(steps)))
    for number, draft in enumerate(steps):
        if draft.same_as is not None:
            if not 0 <= draft.same_as <= number:
                raise InvalidCase(f"step {number}: same_as={draft.same_as} is no earlier step")
            origins[number] = origins[draft.same_as]
    return origins


class _Source:
    """Turns the wishes of one step, or of the initial state, into arrays."""

    def __init__(self, wishes: Mapping[str, Data], *seed: object) -> None:
        self.wishes = {k: Draw(v) if isinstance(v, tuple) else v for k, v in wishes.items()}
        self.seed = seed
        self.arrays: Tensors = {}
        for name, wish in self.wishes.items():
            if not isinstance(wish, Draw) or wish.shape is not None:
                self.fill(name, ())

    def fill(self, name: str, shape: Shape, default: Draw | None = None) -> None:
        """Make the tensor if it is wished for or has a default."""
        wish = self.wishes.get(name, default)
        if name in self.arrays or wish is None:
            return
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(wish, Draw):
                shape = shape if wish.shape is None else wish.shape
                values = draw(wish, shape, seed_of(*self.seed, name))
            else:
                values = np.asarray(wish)
            if not values.size or values.dtype.kind in "cOSU":
                raise InvalidCase(f"{name} must hold one or more real numbers")
            self.arrays[name] = values.astype(np.int64 if is_integer(values) else np.float32)
        if not np.isfinite(self.arrays[name]).all():
            raise InvalidCase(f"{name} holds a value that is not finite in float32")

    def make_real(self, name: str) -> None:
        """Let `[1, 2]` stand for floating-point values."""
        if name in self.arrays:
            self.arrays[name] = self.arrays[name].astype(np.float32, copy=False)

    def finish(self) -> Tensors:
        for name in self.wishes.keys() - self.arrays.keys():
            raise InvalidCase(f"nothing takes the tensor {name}, or it needs a shape")
        for name in self.arrays:
            if role_of(name) not in ("input", "rows"):
                self.make_real(name)
        return self.arrays


def _draw_graph_step(spec: Spec, source: _Source, weights: dict[str, Shape]) -> None:
    known = {name: value.shape for name, value in source.arrays.items()}
    for one in spec.nodes:
        op = declared(OPS, one.op, one.options)
        shapes = node_shapes(one, op, known)
        for port, shape in shapes.inputs.items():
            name, kind = f"{one.name}/input/{port}", op.inputs[port].kind
            needs_mask = kind == "mask" and not op.inputs[port].optional
            source.fill(name, shape, Draw(kind="mask") if needs_mask else None)
            if kind != "index":
                source.make_real(name)
        for name, shape in qualify(shapes.outputs, one.name, "upstream").items():
            source.fill(name, shape)
        known |= qualify(shapes.outputs, one.name, "output")
        weights |= qualify(shapes.weights, one.name, "weight")
    if spec.loss:
        source.fill("label", shapes.outputs["y"], _LABELS.get(spec.loss, Draw()))


def _draw_gradients(source: _Source, weights: Mapping[str, Shape]) -> None:
    for name, shape in weights.items():
        rows = source.arrays.get(with_role(name, "rows"))
        listed = shape if rows is None else (rows.size, *shape[1:])
        source.fill(with_role(name, "grad"), listed, Draw())


def _draw_initial(id: str, wishes: Mapping[str, Data], weights: dict[str, Shape]) -> Tensors:
    """Draw the initial state. Weights that no node declares are added to `weights`."""
    named = {name: wish for name, wish in wishes.items() if "*" not in name}
    for pattern in (name for name in wishes if "*" in name):
        matches = [name for name in weights if fnmatchcase(name, pattern)]
        if not matches:
            raise InvalidCase(f"{pattern} matches no weight")
        named = dict.fromkeys(matches, wishes[pattern]) | named
    source = _Source(named, id, "initial")
    if not weights:
        weights |= {k: v.shape for k, v in source.arrays.items() if role_of(k) == "weight"}
    for name, shape in weights.items():
        # Unit gain keeps activations in the range where their derivatives matter.
        fan_in = math.prod(shape[:-1])
        source.fill(name, shape, Draw(high=min(1, math.sqrt(3 / fan_in)) if shape[1:] else 0.5))
    for name in named:
        if name.count("/") == 2 and weight_of(name) in weights:
            source.fill(name, weights[weight_of(name)])
    arrays = source.finish()
    return {name: arrays[name] for name in weights} | arrays
