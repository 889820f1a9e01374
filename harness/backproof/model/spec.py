"""The part of a case that is stored as JSON: everything but its arrays."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from backproof.ops import NODE_OPS, OPS
from backproof.ops.declaration import Op, declared
from backproof.system.errors import Unsupported
from backproof.tensors.strides import Layout


class Plain(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Immutable data that refuses fields it does not know."""


def refusals(subject: str, name: str, value: Any) -> tuple[str, str]:
    """How `require` words the refusal of one value, and of any rate but zero."""
    return f"{subject} with {name}={value!r}", f"{subject} with {name}"


def _require(subject: str, options: Mapping[str, Any], allowed: Mapping[str, Any]) -> None:
    for name, values in allowed.items():
        if options[name] not in (values if isinstance(values, set | frozenset) else [values]):
            # Without the number, all cases that use a rate share one reason.
            rate = isinstance(options[name], float) and values == 0
            raise Unsupported(refusals(subject, name, options[name])[rate])


class Node(Plain, frozen=True):
    """One op of the graph. `options` holds every option of the op, defaults included."""

    name: str
    op: str
    options: dict[str, Any] = {}
    sources: dict[str, str] = {}
    """Inputs that come from earlier nodes, as in `{"x": "lstm/output/y"}`."""

    def require(self, **allowed: Any) -> None:
        """Raise `Unsupported` unless each option has the given value, or one from a given set."""
        _require(self.op, self.options, allowed)


def declaration_of(node: Node) -> Op | type[Op]:
    """What names a node's inputs and outputs. Only a user's own op needs its options for that."""
    return OPS.get(node.op) or declared(NODE_OPS, node.op, node.options)


class Optimizer(Plain, frozen=True):
    """An update rule. `options` holds every option of the rule, defaults included."""

    kind: str
    options: dict[str, Any] = {}

    def require(self, **allowed: Any) -> None:
        """Raise `Unsupported` unless each option has the given value, or one from a given set."""
        _require(self.kind, self.options, allowed)


class Tie(Plain, frozen=True):
    """The weight that a node uses in place of one of its own."""

    weight: str
    transposed: bool


class StepSpec(Plain, frozen=True, kw_only=True):
    mode: Literal["train", "infer"] = "train"
    learning_rate: float | None = None
    carry: bool = False
    """Recurrent nodes start from the previous step's final states, which count as constants."""
    checked: bool = True
    """The golden stores this step. Long cases store only some."""
    no_grad: tuple[str, ...] = ()
    """Weights without a gradient in this step. The update leaves them and their state alone."""
    accumulate: bool = False
    """There is no update, and the next step adds its weights' gradients to this step's."""


class Spec(Plain, frozen=True, kw_only=True):
    id: str
    about: str = ""
    nodes: tuple[Node, ...] = ()
    loss: str | None = None
    """Applied to the last node's `y` and the step's `label`."""
    optimizer: Optimizer | None = None
    steps: tuple[StepSpec, ...] = ()
    float32: tuple[str, ...] = ()
    """Weights that stay float32 in a 16-bit run, with their gradients and slots."""
    exact: tuple[str, ...] = ()
    """Tensors that must equal the golden, rounded to their dtype, bit for bit."""
    strides: dict[str, Layout] = {}
    """How given tensors, and outputs and upstream gradients between nodes, are handed over."""
    mesh: dict[str, int] = {}
    """The axes of the process mesh and their sizes. Ranks count through it in row-major order."""
    placements: dict[str, tuple[str | None, ...]] = {}
    """For a sharded input or weight, the mesh axis that splits each of its axes, or null."""
    shared: bool = False
    """Nothing is copied between the nodes, or between the last one and the loss."""
    tied: dict[str, Tie] = {}
    """Weights that are another weight, whose gradient is then the sum over all its uses."""
    frozen: tuple[str, ...] = ()
    """Weights and given inputs that never get a gradient. The optimizer is not given them."""
