"""A user's own update rule, which its options name."""

from collections.abc import Iterator
from typing import Annotated, Any

from backproof.ops.declaration import doc
from backproof.ops.optimizers import Rule
from backproof.ops.traits import Trait


class Custom(Rule, frozen=True, kw_only=True):
    """Whatever its author's reference computes. Its state is its own, so it has no slots."""

    name: Annotated[str, doc("Tells a backend which optimizer to make.")]
    keywords: Annotated[dict[str, Any], doc("The constructor's keyword arguments.")] = {}
    reload_after: Annotated[
        int, doc("After so many updates, a new optimizer loads the state; 0 is never.", ge=0)
    ] = 0

    def slots(self) -> tuple[str, ...]:
        return ()

    def traits(self) -> Iterator[Trait]:
        return iter(())
