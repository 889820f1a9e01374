"""The planted bugs by name. Each group has as many in batch a as in batch b."""

from . import images, layers, losses, normalization, optimizers, recurrent, scans, transformer

BUGS = {
    bug.name: bug
    for module in (recurrent, layers, losses, optimizers, transformer, images, normalization, scans)
    for bug in module.BUGS
}
