"""Learn what a backend takes from what it declines, and fit later draws to that."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from backproof.explore.choices import REQUIRED, Picker, Values
from backproof.explore.dice import Dice
from backproof.explore.drafts import Draft, NothingValid, draw, within_budget
from backproof.explore.leaves import leaves
from backproof.interface.replay import Replay
from backproof.system.errors import InvalidCase
from backproof.system.text import without_numbers

Ask: TypeAlias = Callable[[Draft], Replay]
Answer: TypeAlias = tuple[Draft, Replay]
ROUND = (64, 64, 128, 32, 16, 8)
"""Sizes for which kernels are written."""
MOST_CHANGES, MOST_GUESSES, KEPT = 40, 60, 20
LEAST_DOUBT = 0.03
"""What was declined is still tried this often, since something else may have been to blame."""


class Fitting:
    """For one op in one dtype."""

    def __init__(self) -> None:
        self._anchors: list[Draft] = []
        """The latest drafts that the backend took."""
        self._taken: dict[str, list[Any]] = defaultdict(list)
        self._refused: Counter[tuple[str, Any]] = Counter()
        self._blamed: Counter[str] = Counter()

    @property
    def knows_any(self) -> bool:
        return bool(self._anchors)

    def steered(self, draft: Draft, dice: Dice) -> Draft:
        """Replace the choices that the backend is likely to decline."""
        changes = {}
        for name, value in draft.picked.items() if self._blamed else ():
            times = self._refused[name, value] or self._blamed[name] // 2 * self._odd(name, value)
            taken = self._taken.get(name)
            if times and taken and value not in taken:
                if not dice.chance(max(LEAST_DOUBT, 1 / (1 + times) ** 2)):
                    changes[name] = self._like(taken, draft, name, dice)
        return (changes and _changed(draft, changes, dice)) or draft

    def accepted(self, draft: Draft) -> None:
        self._anchors = [*self._anchors[1 - KEPT :], draft]
        for name, value in draft.picked.items():
            if value not in self._taken[name]:
                self._taken[name].append(value)

    def repaired(self, draft: Draft, declined: Replay, ask: Ask, dice: Dice) -> Answer:
        """A draft like this one that the backend takes, or failing that the last it declined."""
        held: Values = {}
        draft, answer = self._follow_reasons(draft, declined, ask, dice, held)
        if _declined(answer) and not self._anchors:
            for guess in _guesses(draft, answer.message, held, dice):
                if not _declined(ask(guess)):
                    self.accepted(guess)
                    break
        if _declined(answer) and self._anchors:
            return self._approach(draft, answer, ask, dice)
        return draft, answer

    def _odd(self, name: str, value: Any) -> bool:
        """Whether a value is unlike all that were taken: out of their range, or off their grid."""
        taken = [number for one in self._taken.get(name, ()) for _, number in leaves(one)]
        if not taken or not (numbers := [number for _, number in leaves(value)]):
            return isinstance(value, float | tuple | str)
        low, high, grid = min(taken), max(taken), math.gcd(*taken) or 1
        return any(not low <= number <= high or number % grid for number in numbers)

    def _like(self, taken: list[Any], draft: Draft, name: str, dice: Dice) -> Any:
        fresh = (draft.offered[name].draw(dice) for _ in range(8 * draft.offered[name].is_size))
        fitting = (v for v in fresh if not self._odd(name, v) and not self._refused[name, v])
        return next(fitting, dice.among(taken))

    def _blame(self, name: str, draft: Draft) -> None:
        self._refused[name, draft.picked.get(name)] += 1
        self._blamed[name] += 1

    def _follow_reasons(
        self, draft: Draft, answer: Replay, ask: Ask, dice: Dice, held: Values
    ) -> Answer:
        """Change what each reason names, for as long as that brings another reason."""
        seen, suspects = {without_numbers(answer.message)}, self._named(draft, answer, dice)
        for _ in range(MOST_CHANGES):
            if not _declined(answer) or not (change := next(suspects, None)):
                break
            if not (other := _changed(draft, held | change, dice)):
                continue
            reason = without_numbers((reply := ask(other)).message)
            if not _declined(reply) or reason not in seen:
                for name in change:
                    self._blame(name, draft)
                seen.add(reason)
                held.update(change)
                draft, answer, suspects = other, reply, self._named(other, reply, dice)
        return draft, answer

    def _named(self, draft: Draft, answer: Replay, dice: Dice) -> Iterator[Values]:
        words = set(re.findall(r"\w+", answer.message.lower()))
        named = [
            name
            for name, value in draft.picked.items()
            if name.rpartition(".")[2] in words or (isinstance(value, str) and value in words)
        ]
        named.sort(key=lambda name: (-self._blamed[name], name not in draft.values))
        for name in named:
            choice, taken = draft.offered[name], self._taken.get(name, [])
            tried = [dice.among(taken)] if taken else []
            tried += [draft.picked[other] for other in named if draft.offered[other].is_size]
            tried = [*tried[: None if choice.is_size else bool(taken)], choice.default]
            tried += [choice.draw(dice) for _ in range(3)]
            others = (v for v in dict.fromkeys(tried) if v not in (REQUIRED, draft.picked[name]))
            yield from ({name: value} for value in others)
        if not self._anchors:
            sizes = [name for name, value in draft.values.items() if type(value) is int]
            for number in _numbers(answer.message):
                yield from ({name: number} for name in sizes if draft.values[name] != number)

    def _approach(self, draft: Draft, answer: Replay, ask: Ask, dice: Dice) -> Answer:
        """Take over the choices of an accepted draft one by one, the most suspect first."""
        anchor, changes, start = dice.among(self._anchors), {}, draft

        def suspicion(name: str) -> tuple[bool, int, bool]:
            known = start.picked[name] in self._taken.get(name, ())
            return known, -self._blamed[name], start.offered[name].is_size

        for name in sorted(dice.shuffled(list(start.picked)), key=suspicion):
            value = anchor.picked.get(name, start.offered[name].default)
            if value in (REQUIRED, start.picked[name]):
                continue
            changes[name] = value
            if other := _changed(start, changes, dice, afresh=False):
                draft, answer = other, ask(other)
                if not _declined(answer):
                    self._blame(name, start)
                    return draft, answer
        draft = anchor.with_values(anchor.values, start.seed) or anchor
        return draft, ask(draft)


def _declined(answer: Replay) -> bool:
    return answer.status == "unsupported"


def _numbers(reason: str) -> list[int]:
    found = map(int, re.findall(r"(?<![\w.])\d{1,4}(?![\w.]\d|\w)", reason))
    return [number for number in dict.fromkeys(found) if number][:4]


def _changed(
    draft: Draft, changes: Mapping[str, Any], dice: Dice, *, afresh: bool = True
) -> Draft | None:
    """If the other choices do not go with the changes, they may be drawn `afresh`."""
    picker = Picker(draft.values | dict(changes), draft.subject.limits, dice, plain=True)
    with suppress(InvalidCase):
        other = within_budget(Draft(draft.subject, picker, draft.seed), dice, changes)
        if other.survey:
            return other
    with suppress(NothingValid):
        return draw(draft.subject, dice, changes, attempts=10) if afresh else None
    return None


def _guesses(draft: Draft, reason: str, held: Values, dice: Dice) -> Iterator[Draft]:
    """Plain drafts with round sizes, for a backend whose reasons lead nowhere."""
    for number in range(MOST_GUESSES):
        size, guess = dice.among((*ROUND, *_numbers(reason))), {}
        for name, choice in draft.offered.items() if number else ():
            if choice.is_size and type(draft.picked[name]) is int:
                guess[name] = size if dice.chance(0.75) else 1
            elif choice.default is False and "." not in name and dice.chance(0.15):
                guess[name] = True
        with suppress(NothingValid):
            yield draw(draft.subject, dice, guess | held, plain=True, attempts=3)
