"""What each tensor of a case is for. The role is the middle part of its name."""

from typing import Literal, NamedTuple, TypeAlias

Phase: TypeAlias = Literal["placement", "forward", "backward", "update"]


class Role(NamedTuple):
    phase: Phase | None = None
    """The pass that computes it; None if it is only ever given."""
    required: bool = True
    """Whether a backend must yield it. The outputs and `dx` between two nodes never are."""
    integer: bool = False
    follows_weight: bool = False
    """It is held in the dtype of its weight or, if the optimizer holds it, of the master copy."""
    trained: bool = False
    """An update moves it from an initial value."""
    seeds_gradient: bool = False
    gradient: str | None = None
    """The role of its gradient."""


ROLES = {
    "input": Role(gradient="dx"),
    "upstream": Role(seeds_gradient=True),
    "label": Role(seeds_gradient=True),
    "rows": Role(integer=True),
    "placement": Role("placement", integer=True),
    "output": Role("forward"),
    "loss": Role("forward"),
    "dx": Role("backward"),
    "grad": Role("backward", follows_weight=True),
    "slot": Role("update", required=False, follows_weight=True),
    "master": Role("update", follows_weight=True, trained=True),
    "weight": Role("update", follows_weight=True, trained=True, gradient="grad"),
}
