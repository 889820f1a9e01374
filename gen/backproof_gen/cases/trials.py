"""The cases on layouts, empty batches and equal weights that every op gets."""

from collections.abc import Iterator

from backproof import Case
from backproof_gen.cases import broadcast
from backproof_gen.cases.empty_axes import empty_batch
from backproof_gen.cases.equal_values import constant_weights, zero_weights
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.views import LAYOUTS, handed_over


def trials(specimen: Specimen, *, empty: bool = True) -> Iterator[Case]:
    """`empty` adds a batch without samples, which some ops cannot take."""
    shapes = specimen.shapes()
    yield from (handed_over(specimen, name) for name in LAYOUTS)
    if shapes.outputs["y"]:
        yield broadcast.broadcast_upstream(specimen, "broadcast", broadcast.ABOUT)
    if empty:
        yield empty_batch(specimen)
    if shapes.weights:
        yield zero_weights(specimen)
        yield constant_weights(specimen)
