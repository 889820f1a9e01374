"""The record of one planted bug."""

from collections.abc import Callable
from dataclasses import dataclass, field

from backproof.model.case import Case


@dataclass(frozen=True)
class Bug:
    op: str
    """The op or optimizer to search."""
    truth: str = field(repr=False)
    wrong: type = field(repr=False)
    """The layer or updater that stands in for the right one where the trigger holds."""
    trigger: Callable = field(repr=False)
    """Takes a `Use` or an `Update` of `op`. The bug may need certain data besides."""
    witness: Callable[[], Case] = field(repr=False)
    """Builds the smallest known case that shows the bug."""

    def triggered_by(self, site):
        return site.kind == self.op and bool(self.trigger(site))


def planted(op, *, trigger, witness):
    """Turn a wrong layer or updater into a `Bug`. Its docstring is the truth."""
    return lambda wrong: Bug(op, wrong.__doc__, wrong, trigger, witness)
