"""The cases on layouts, empty batches and equal weights that every op gets."""

from collections.abc import Iterator

from backproof import Case
from backproof.tensors.names import qualify
from backproof_gen.cases import broadcast
from backproof_gen.cases.equal_values import CONSTANT, ZERO, trained
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.views import LAYOUTS


def trials(specimen: Specimen, *, empty: bool = True) -> Iterator[Case]:
    """`empty` adds a batch without samples, which some ops cannot take."""
    shapes, tensors = specimen.shapes(), specimen.tensors()
    sizes = qualify(shapes.inputs, specimen.op, "input")
    sizes |= qualify(shapes.outputs, specimen.op, "upstream")
    for name, (layout, how) in LAYOUTS.items():
        about = f"The inputs and the upstream gradients are handed over {how}."
        strides = {tensor: layout for tensor in tensors if sizes[tensor]}
        yield specimen.case(name, about, [tensors], strides=strides)
    if shapes.outputs["y"]:
        yield broadcast.broadcast_upstream(specimen, "broadcast", broadcast.ABOUT)
    if empty:
        axis = "batch" if "batch" in specimen.sizes else "..."
        none = specimen.but({axis: (0, *specimen.sizes[axis][1:])})
        about = "The second batch has no samples."
        yield specimen.case("empty-batch", about, [tensors, none.tensors()])
    if shapes.weights:
        yield trained(specimen, "zero-weights", "The weights start at zero.", **{"*": ZERO})
        about = "All the weights start at one value."
        yield trained(specimen, "constant-weights", about, **{"*": CONSTANT})
