"""What a framework supplies, so that its optimizers can be checked."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from backproof.functions.noise import Noise
from backproof.model.case import Case

Yielded: TypeAlias = Iterator[Mapping[str, Any]]


class Pair(Protocol):
    """An optimizer and its reference, each with the user's options."""

    optimizer: Callable[..., Any]
    reference: Callable[..., Any]
    options: dict[str, Any]
    version: str
    place: str
    """The name of the device."""
    mutable: bool
    """Whether an optimizer is an object that changes tensors, and has groups and a state dict."""
    inexact: str
    """Why the reference's values are not good enough to judge float64 by, if they are not."""
    overwritten: list[str]
    """The gradients that the optimizer's latest run changed."""
    half_state: bool
    """Whether the optimizer has kept 16-bit state for wider weights."""
    script: str
    """Its part of a script that shows a failure."""

    def run(self, case: Case, dtype: str) -> Yielded:
        """The optimizer's steps."""

    def run_with_casts(self, case: Case) -> Yielded:
        """The reference's steps on float64 weights, as it is written. None if casts only round."""

    def run_reference(self, case: Case, noise: Noise | None) -> Yielded:
        """The reference's steps, in float64 whatever it casts to. The arrays are float64."""
