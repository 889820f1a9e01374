"""Permuted and sliced tensors: into each op, from one layer to the next, and into each loss."""

from collections.abc import Iterator
from itertools import product

from backproof import Case
from backproof.ops import LOSSES
from backproof.tensors.names import qualify
from backproof.tensors.strides import Layout
from backproof_gen import case, node, optimizer, step
from backproof_gen.cases.specimens import SPECIMENS, Specimen

LAYOUTS: dict[str, tuple[Layout, str]] = {
    "swapped": ("swapped", "with their first two axes swapped in memory"),
    "sliced": ("offset", "as slices of wider arrays"),
    "column-major": ("transposed", "column-major"),
}
LOSS_NAMES = {kind: kind.removesuffix("_cross_entropy") for kind in LOSSES}


def handed_over(specimen: Specimen, name: str, prefix: str = "") -> Case:
    """Each given tensor that has axes is in the layout `LAYOUTS[name]`."""
    (layout, how), shapes, tensors = LAYOUTS[name], specimen.shapes(), specimen.tensors()
    sizes = qualify(shapes.inputs, specimen.op, "input")
    sizes |= qualify(shapes.outputs, specimen.op, "upstream")
    about = f"The inputs and the upstream gradients are handed over {how}."
    strides = {tensor: layout for tensor in tensors if sizes[tensor]}
    return specimen.case(prefix + name, about, [tensors], strides=strides)


def cases() -> Iterator[Case]:
    for specimen, (name, (layout, _)) in product(SPECIMENS.values(), LAYOUTS.items()):
        # `strided.py` has the others.
        if layout != "transposed" or specimen.op in (
            "dropout",
            "positional_encoding",
            "add",
            "concat",
        ):
            yield handed_over(specimen, name)
    for loss, (name, (layout, how)) in product(LOSSES, LAYOUTS.items()):
        nodes = [
            node("dense", "hidden", units=5, activation="tanh"),
            node("dense", "head", units=6),
        ]
        between = product(("hidden", "head"), ("output", "upstream"))
        yield case(
            f"model/{name}-into-{LOSS_NAMES[loss]}",
            f"Outputs reach the next layer and the loss, and gradients come back, {how}.",
            nodes=nodes,
            loss=loss,
            optimizer=optimizer("sgd"),
            strides={f"{layer}/{role}/y": layout for layer, role in between},
            steps=[step({"hidden/input/x": (4, 2, 3)}, learning_rate=2)],
        )
