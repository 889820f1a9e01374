"""What `check --coverage` finds out."""

from msgspec import Struct


class Obstacle(Struct, frozen=True):
    """A reason for declining cases."""

    reason: str
    cases: int
    alone: int
    """The cases that have no other obstacle, as far as is known."""


class Uncaught(Struct, frozen=True):
    """A catalogued fault that would have failed none of the cases that ran."""

    id: str
    reached: bool
    """Whether a case ran the code that would have it."""
    large: bool
    """Whether it takes a large case to show."""
    caught_by: str | None
    """A small case that did not run, needs no other op, and would catch it."""


class Coverage(Struct, frozen=True, kw_only=True):
    obstacles: list[Obstacle]
    """Of the cases that need only the backend's ops, the commonest first."""
    next_op: Obstacle | None
    """The op that is all that most cases lack."""
    faults: int
    """How many catalogued faults concern the backend's ops, in the dtypes that ran."""
    uncaught: list[Uncaught]
