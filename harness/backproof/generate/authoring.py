"""The functions that a case script is written with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from backproof.generate.filling import Data, Source, draw_gradients, draw_graph_step, draw_initial
from backproof.model.case import Case, assemble
from backproof.model.options import maskable_inputs, with_defaults
from backproof.model.plan import plan
from backproof.model.spec import Node, Optimizer, Spec, StepSpec
from backproof.ops import OPS
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape
from backproof.tensors.names import with_role
from backproof.tensors.strides import Layout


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
    no_grad: Sequence[str] = (),
    accumulate: bool = False,
) -> StepDraft:
    """A step with its given tensors. `same_as` draws the data of the step with that number.

    Masks, the label, and the gradients of an optimizer case are drawn unless they are given.
    The weights in `no_grad` get no gradient. A step that `accumulate`s has no learning rate.
    """
    rate = None if learning_rate is None else _rounded(learning_rate)
    spec = StepSpec(
        mode=mode,
        learning_rate=rate,
        carry=carry,
        checked=checked,
        no_grad=tuple(no_grad),
        accumulate=accumulate,
    )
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
    strides: Mapping[str, Layout] | None = None,
    mesh: Mapping[str, int] | None = None,
    placements: Mapping[str, Sequence[str | None]] | None = None,
    masters: bool = False,
    shared: bool = False,
    tied: Mapping[str, str] | None = None,
    frozen: Sequence[str] = (),
) -> Case:
    """Build a case and validate it. All its numbers are rounded to float32.

    Each tensor's data comes from a seed made of the id, the step and the tensor's name. The
    nodes' weights are drawn unless `initial` gives them, by name or by glob. An optimizer case
    names its weights there, and any slots to resume from. `masters` gives each weight that is
    not in `float32` or `frozen` a master copy. `tied` maps a weight to the one that is used in
    its place, whose name ends in `.T` if it is to be transposed.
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
            "shared": shared,
            "tied": {
                name: {"weight": owner.removesuffix(".T"), "transposed": owner.endswith(".T")}
                for name, owner in (tied or {}).items()
            },
            "frozen": frozen,
        }
        spec = msgspec.convert(fields, Spec)
        timeline = msgspec.convert(
            [msgspec.to_builtins(s.spec) for s in steps], tuple[StepSpec, ...]
        )
        spec = with_defaults(replace(spec, nodes=wire(nodes), optimizer=optimizer, steps=timeline))
        weights: dict[str, Shape] = {}
        state = {} if nodes else draw_initial(id, initial or {}, weights)
        tensors, maskable = [], maskable_inputs(spec)
        for draft, origin in zip(steps, _origins(steps), strict=True):
            source = Source(draft.tensors, id, origin, maskable=maskable)
            if nodes:
                draw_graph_step(spec, source, weights)
            else:
                given = {k: v for k, v in weights.items() if k not in draft.spec.no_grad}
                draw_gradients(source, given)
            tensors.append(source.finish())
        if nodes:
            weights = {name: shape for name, shape in weights.items() if name not in spec.tied}
            state = draw_initial(id, initial or {}, weights)
    except (InvalidCase, ValueError, msgspec.ValidationError) as error:
        raise InvalidCase(f"invalid case {id!r}: {error}") from None
    if masters:
        copied = (name for name in weights if name not in (*float32, *frozen))
        state |= {with_role(name, "master"): state[name] for name in copied}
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


def wire(drafts: Sequence[NodeDraft]) -> tuple[Node, ...]:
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
