"""A drawn case is a set of named choices, which can be pinned, changed one by one and shrunk."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from backproof.explore.dice import Dice
from backproof.explore.limits import Limits
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape

T = TypeVar("T")
Values: TypeAlias = dict[str, Any]
REQUIRED = msgspec.NODEFAULT
MOST_AXES = 5


class Choice(NamedTuple):
    default: Any
    """What holds unless the choice is made, or `REQUIRED`."""
    draw: Callable[[Dice], Any]
    is_size: bool = False


class Picker:
    """Takes each choice from those given. With dice it draws the others, and else has defaults."""

    def __init__(
        self, given: Mapping[str, Any], limits: Limits, dice: Dice | None, *, plain: bool = False
    ) -> None:
        """A `plain` one draws only what has no default."""
        self.given, self.limits, self.dice, self.plain = given, limits, dice, plain or not dice
        self.offered: dict[str, Choice] = {}
        self.picked: Values = {}
        self._throws = 0

    @property
    def values(self) -> Values:
        return {k: v for k, v in self.picked.items() if v != self.offered[k].default}

    def pick(self, name: str, choice: Choice, chance: float = 1.0) -> Any:
        """Raises `InvalidCase` if the value is outside the user's limits."""
        if name not in self.picked:
            limits = self.limits.on(name)
            self.offered[name] = choice
            value = self.picked[name] = self._value(name, choice, chance)
            if limits and not all(limit.allows(value) for limit in limits):
                raise InvalidCase(f"{name}={shown(value)} is outside the limits")
        return self.picked[name]

    def among(self, name: str, values: Sequence[T], chance: float, default: Any = None) -> Any:
        if not values:
            return default
        value = self.pick(name, Choice(default, lambda dice: dice.among(values)), chance)
        if value != default and value not in values:
            known = ", ".join(map(shown, dict.fromkeys([default, *values])))
            raise InvalidCase(f"{name} is {shown(value)}, and not one of {known}")
        return value

    def flag(self, name: str, chance: float) -> bool:
        return bool(self.among(name, (True,), chance, False))

    def number(self, name: str, draw: Callable[[Dice], int], chance: float, default: int) -> int:
        return _whole(name, self.pick(name, Choice(default, draw), chance), min(default, 1))

    def size(self, name: str) -> int:
        return _whole(name, self.pick(name, Choice(REQUIRED, Dice.size, True)), 1)

    def shape(self, name: str, least: Sequence[int]) -> Shape:
        def draw(dice: Dice) -> Shape:
            return tuple(dice.size() + (low - 1) * dice.chance(0.85) for low in least)

        shape = self.pick(name, Choice(REQUIRED, draw, True))
        if not isinstance(shape, tuple) or len(shape) != len(least):
            raise InvalidCase(f"{name} is {shown(shape)}, and not a list of {len(least)} sizes")
        return tuple(_whole(name, size, 1) for size in shape)

    def rank(self, name: str, least: int, most: int) -> int:
        """The length of a shape that is about to be picked."""
        if least > MOST_AXES:
            raise InvalidCase(f"{name} would have over {MOST_AXES} entries")
        if isinstance(known := self.picked.get(name, self.given.get(name)), tuple):
            return max(least, min(len(known), most))
        return min(least + self.dice.among((0, 0, 1, 1, 1, 2, 2, 3)), most) if self.dice else least

    def attempt(self, times: int, part: Callable[[], T]) -> T:
        """Draw the choices of one part again until it is valid."""
        offered, picked = dict(self.offered), dict(self.picked)
        for _ in range(times - 1):
            throws = self._throws
            try:
                return part()
            except (InvalidCase, ValueError):
                if self._throws == throws:
                    raise
                self.offered, self.picked = dict(offered), dict(picked)
        return part()

    def _value(self, name: str, choice: Choice, chance: float) -> Any:
        for partner in self.limits.equal.get(name, ()):
            if partner in self.picked:
                return self.picked[partner]
        if name in self.given:
            return self.given[name]
        limits, optional = self.limits.on(name), choice.default is not REQUIRED
        if not self.dice:
            if not (optional or choice.is_size):
                raise InvalidCase(f"{name} has no value")
            return choice.default if optional else 1
        usual = optional and (not limits or all(one.allows(choice.default) for one in limits))
        self._throws += not (usual and self.plain)
        if usual and (self.plain or not self.dice.chance(chance)):
            return choice.default
        return limits[0].draw(self.dice, choice.draw) if limits else choice.draw(self.dice)


def _whole(name: str, value: Any, least: int) -> int:
    if type(value) is not int or value < least:
        raise InvalidCase(f"{name} is {shown(value)}, and not a whole number from {least} up")
    return value


def shown(value: Any) -> str:
    """As `--where` takes it."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in values.items())
