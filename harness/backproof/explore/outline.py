"""A drawn case before it has data."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from backproof.model.spec import Spec
from backproof.tensors.arrays import Shape

Kind: TypeAlias = Literal["signed", "ranged", "bounded", "index", "mask", "one_hot", "overflowed"]


class Given(NamedTuple):
    """A tensor that the case gives, and what it may hold."""

    shape: Shape
    kind: Kind = "signed"
    """A `ranged` one may be scaled out of its range, and a `bounded` one may not."""
    low: float = 0.0
    high: float = 1.0
    maskable: bool = False
    ignored: int | None = None
    """For an index, the value that marks an entry as absent."""


@dataclass
class Outline:
    spec: Spec
    initial: dict[str, Given]
    steps: list[dict[str, Given]]
    computed: int = 0
    """The elements that a step computes or holds meanwhile."""

    @property
    def given(self) -> dict[str, Given]:
        return self.initial | {k: v for step in reversed(self.steps) for k, v in step.items()}

    @property
    def given_elements(self) -> int:
        tensors = (one for given in (self.initial, *self.steps) for one in given.values())
        return sum(math.prod(one.shape) for one in tensors)

    @property
    def elements(self) -> int:
        """What a run of it costs."""
        each = self.computed + sum(math.prod(one.shape) for one in self.given.values())
        return each * len(self.steps)
