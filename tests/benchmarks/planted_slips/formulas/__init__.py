"""The right formulas. Each reads its inputs from a `Scope`, and leaves its outputs there."""

from . import images, layers, losses, normalization, recurrent, scans, transformer

LAYERS = {
    name: formula
    for module in (images, layers, losses, normalization, recurrent, scans, transformer)
    for name, formula in module.LAYERS.items()
}
LOSSES = losses.LOSSES
