"""The bugs, by the kind of their trigger. A name is an op and a number, and gives nothing away."""

from itertools import groupby
from operator import attrgetter

from ..bug import Bug
from . import fusions, hard_data, later_steps, layouts, option_sizes, options, sizes

_MODULES = (sizes, option_sizes, options, layouts, later_steps, hard_data, fusions)
_ALL = [one for module in _MODULES for one in vars(module).values() if isinstance(one, Bug)]
# A new batch is numbered after the earlier ones, whose names therefore stay.
_ALL.sort(key=attrgetter("op", "batch", "truth"))

BUGS = {
    f"{op}-{number}": bug
    for op, bugs in groupby(_ALL, attrgetter("op"))
    for number, bug in enumerate(bugs, 1)
}
