"""What a user allows of the choices, as in `--where heads=1,2,4`."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from backproof.explore.dice import Dice
from backproof.system.errors import BackproofError

_RANGE = re.compile(r"(-?\d{1,9})?\s*\.\.\s*(-?\d{1,9})?(?:\s*:\s*([1-9]\d{0,8}))?")
_NAME = re.compile(r"[A-Za-z_][\w./-]*")
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
FORMS = "NAME=VALUE, NAME=A,B,C, NAME=LOW..HIGH, NAME=LOW..HIGH:STEP or NAME=OTHER"
ATTEMPTS = 30


@dataclass(frozen=True)
class OneOf:
    values: tuple[Any, ...]

    def allows(self, value: Any) -> bool:
        return value in self.values

    def draw(self, dice: Dice, usual: Callable[[Dice], Any]) -> Any:
        return dice.among(self.values)


@dataclass(frozen=True)
class Span:
    """Holds for each entry of a list."""

    numbers: range

    def allows(self, value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(self.allows, value))
        if isinstance(value, float):
            return self.numbers.step == 1 and self.numbers[0] <= value <= self.numbers[-1]
        return type(value) is int and value in self.numbers

    def draw(self, dice: Dice, usual: Callable[[Dice], Any]) -> Any:
        return self._moved(usual(dice), dice)

    def _moved(self, value: Any, dice: Dice) -> Any:
        if isinstance(value, tuple):
            return tuple(self._moved(one, dice) for one in value)
        if type(value) is not int or (self.allows(value) and dice.chance(0.7)):
            return value
        if len(self.numbers) < 2**24 and dice.chance(0.5):
            return dice.among(self.numbers)
        near = (size for _ in range(ATTEMPTS) if (size := dice.size()) in self.numbers)
        return next(near, self.numbers[(dice.size() - 1) % len(self.numbers)])


@dataclass
class Limits:
    by_name: dict[str, list[OneOf | Span]] = field(default_factory=dict)
    equal: dict[str, frozenset[str]] = field(default_factory=dict)
    """For a choice, all that must have its value, itself included."""

    @classmethod
    def parsed(cls, texts: Iterable[str], is_size: Callable[[str], bool]) -> Self:
        """A word on the right is another choice if both are sizes, and otherwise a value."""
        limits = cls()
        for text in texts:
            name, right = split(text)
            if is_size(name) and is_size(right):
                group = limits.partners(name) | limits.partners(right)
                limits.equal |= dict.fromkeys(group, group)
            else:
                limits.by_name.setdefault(name, []).append(_limit(text, right))
        return limits

    def partners(self, name: str) -> frozenset[str]:
        return self.equal.get(name) or frozenset([name])

    def on(self, name: str) -> list[OneOf | Span]:
        if name not in self.equal:
            return self.by_name.get(name, [])
        return [one for other in sorted(self.equal[name]) for one in self.by_name.get(other, [])]


def split(text: str) -> tuple[str, str]:
    name, _, right = (part.strip() for part in text.partition("="))
    if not _NAME.fullmatch(name) or not right or right.startswith("="):
        raise BackproofError(f"--where {text!r} is none of {FORMS}")
    return name, right


def _limit(text: str, right: str) -> OneOf | Span:
    if found := _RANGE.fullmatch(right):
        step = int(found[3] or 1)
        numbers = range(int(found[1] or step), int(found[2] or 2**31) + 1, step)
        if not numbers:
            raise BackproofError(f"--where {text!r} allows no number")
        return Span(numbers)
    with suppress(msgspec.DecodeError):
        return OneOf(_frozen(msgspec.json.decode(f"[{right.replace('(', '[').replace(')', ']')}]")))
    return OneOf(tuple(_word(text, word.strip()) for word in right.split(",")))


def _word(text: str, word: str) -> Any:
    if _NAME.fullmatch(word):
        return _CONSTANTS.get(word.lower(), word)
    try:
        return msgspec.json.decode(word, type=int | float)
    except msgspec.DecodeError:
        raise BackproofError(f"--where {text!r} is none of {FORMS}") from None


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
