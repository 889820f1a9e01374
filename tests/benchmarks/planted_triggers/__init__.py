"""Bugs that the recorded suite misses, as a blind test for a search that draws its own cases.

Whoever writes or tunes such a search should not read `bugs`, or any `truth`. In `tests`:

    python -m backproof check benchmarks.planted_triggers:PlantedBackend --option bug=NAME
    python -m benchmarks.planted_triggers [NAME ...]     # verifies the bugs, and describes none
"""

from .backend import PlantedBackend
from .bugs import BUGS
from .witnesses import size

__all__ = ["BUGS", "PlantedBackend", "size"]
