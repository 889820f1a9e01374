"""What the update rules' optax transformations share."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import optax

from backproof.ops import optimizers as rules
from backproof.tensors.arrays import Shape

Transformation: TypeAlias = Any


class Choice(NamedTuple):
    transformation: Transformation
    fields: Mapping[str, str]
    """The field of optax's state that holds each slot."""
    negated: tuple[str, ...] = ()
    """Slots that optax holds with the opposite sign."""
    by_shape: Callable[[Shape], Mapping[str, str]] | None = None
    """In place of `fields`, if they depend on the weight's shape."""

    def fields_for(self, weight: Shape) -> Mapping[str, str]:
        return self.by_shape(weight) if self.by_shape else self.fields


def decayed(o: rules.Rule, lr: Any, *chain: Transformation) -> Transformation:
    """Add decoupled decay to a rule that has none. It comes last, to stay out of any velocity."""
    decay = [optax.add_decayed_weights(-lr * o.weight_decay)] if o.weight_decay else []
    return optax.chain(*chain, *decay)
