"""The record of one planted bug."""

from collections.abc import Callable
from dataclasses import dataclass, field

from backproof.model.case import Case


@dataclass(frozen=True)
class Bug:
    op: str
    """The op or optimizer to search."""
    batch: str
    """The bugs of one batch were written together. A search tuned on one is blind to the next."""
    truth: str = field(repr=False)
    wrong: type = field(repr=False)
    """The layer or updater that stands in for the right one where the trigger holds."""
    trigger: Callable = field(repr=False)
    """Takes a `Use` or an `Update` of `op`. The bug may need certain data besides."""
    witness: Callable[[], Case] = field(repr=False)
    """Builds the smallest known case that shows the bug."""

    def triggered_by(self, site):
        return site.kind == self.op and bool(self.trigger(site))


def planted(op, *, batch, trigger, witness):
    """Turn a wrong layer or updater into a `Bug`. Its docstring is the truth."""
    return lambda wrong: Bug(op, batch, wrong.__doc__, wrong, trigger, witness)
