"""What the catalogue says about one bug."""

from collections.abc import Callable
from dataclasses import dataclass

from backproof.interface.backend import Backend
from backproof.model.case import Case
from backproof.tensors.dtypes import DTYPES


@dataclass(frozen=True, kw_only=True)
class Fault:
    id: str
    """Permanent, since reports and baselines name it."""
    explanation: str
    hint: str
    source: str = "A slip that a new implementation easily makes"
    """Where the bug was reported, or whose convention it is, if either."""
    applies: Callable[[Case], bool]
    """Whether the case runs the code that has the bug: its op, its option, its pass.

    It says nothing of sizes, steps or data. Whether those expose the bug is what an audit measures.
    """
    backend: Callable[[], Backend]
    """Makes the NumPy backend with this bug."""
    dtypes: tuple[str, ...] = DTYPES
    """The dtypes in which the bug exists."""
