"""Random choices that are the same on every machine, and that lean to where bugs are."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

from backproof.generate.drawing import seed_of

T = TypeVar("T")
SMALL = 6
"""A size up to this costs next to nothing."""


class Dice:
    """Only `Random.random` is used, since Python promises that no other method's stream stays."""

    def __init__(self, *words: object) -> None:
        self._random = Random(seed_of(*words)).random
        self._sizes: list[int] = []

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def between(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def among(self, values: Sequence[T]) -> T:
        return values[int(self._random() * len(values))]

    def shuffled(self, values: Sequence[T]) -> list[T]:
        return sorted(values, key=lambda _: self._random())

    def small(self) -> int:
        return self.among((1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, SMALL))

    def size(self) -> int:
        """Small, beside a power of two, at any remainder, or equal to one that came before."""
        kind = self._random()
        if kind < 0.1 and self._sizes:
            return self.among(self._sizes[-4:])
        if kind < 0.45:
            size = self.small()
        elif kind < 0.6:
            size = 2 ** self.among((3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 10)) + self.between(
                -1, 1
            )
        elif kind < 0.65:
            size = self.among((4, 8, 16, 32, 64)) * self.between(1, 7)
        else:
            size = self.between(SMALL + 1, self.among((20, 38, 38, 70, 70, 70, 134, 134, 300, 600)))
        self._sizes.append(size)
        return size

    def count(self) -> int:
        """Of layers, heads or groups."""
        return self.among((2, 2, 2, 3, 3, 4)) if self.chance(0.8) else self.between(1, 9)

    def up_to(self, most: int) -> int:
        """Every order of magnitude is as likely, and the last few before a round number too."""
        base = self.among((2, 10))
        rounded = base ** self.between(1, most.bit_length() if base == 2 else len(str(most)))
        near = rounded - self.between(0, 3) if self.chance(0.5) else self.between(1, rounded)
        return max(1, min(near, most))
