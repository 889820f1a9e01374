"""Learn what a backend takes from what it declines, and fit later draws to that."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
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
MOST_REASONS, MOST_CHANGES, MOST_GUESSES, KEPT = 20, 50, 50, 20
LEAST_DOUBT = 0.03
"""What was declined is still tried this often, since something else may have been to blame."""


class Fitting:
    """For one op in one dtype."""

    def __init__(self, *, insists: bool) -> None:
        """Unless it `insists` on a first case, it only follows what the backend's reasons name."""
        self._insists = insists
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
            doubt = max(LEAST_DOUBT, 1 / (1 + times) ** 2)
            if times and taken and value not in taken and not dice.chance(doubt):
                changes[name] = self._like(taken, draft, name, dice)
        return (changes and _changed(draft, changes, dice)) or draft

    def accepted(self, draft: Draft) -> None:
        self._anchors = [*self._anchors[1 - KEPT :], draft]
        for name, value in draft.picked.items():
            if value not in self._taken[name]:
                self._taken[name].append(value)

    def repaired(self, draft: Draft, declined: Replay, ask: Ask, dice: Dice) -> Answer:
        """A draft like this one that the backend takes, or failing that the last it declined."""
        if not self._anchors:
            plain = draft
            with suppress(NothingValid):  # A pinned option may need another.
                plain = draw(draft.subject, dice, plain=True, attempts=20)
            plain, answer = self._first(plain, ask, dice)
            if _declined(answer):
                return plain, answer
            self.accepted(plain)
        draft, answer = self._follow_reasons(draft, declined, ask, dice, {})
        return self._approach(draft, answer, ask, dice) if _declined(answer) else (draft, answer)

    def _first(self, plain: Draft, ask: Ask, dice: Dice) -> Answer:
        """Any draft that the backend takes, starting from one with nothing but sizes."""
        held: Values = {}
        plain, answer = self._follow_reasons(plain, ask(plain), ask, dice, held)
        if _declined(answer) and self._insists:
            for guess in _guesses(plain, answer.message, held, dice):
                if not _declined(reply := ask(guess)):
                    return guess, reply
        return plain, answer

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
        seen = {without_numbers(answer.message)}
        while _declined(answer) and len(seen) < MOST_REASONS:
            for change in islice(self._suspects(draft, answer.message, dice), MOST_CHANGES):
                if other := _changed(draft, held | change, dice):
                    reason = without_numbers((reply := ask(other)).message)
                    if not _declined(reply) or reason not in seen:
                        break
            else:
                break
            self._blame(next(iter(change)), draft)
            seen.add(reason)
            held.update(change)
            draft, answer = other, reply
        return draft, answer

    def _suspects(self, draft: Draft, reason: str, dice: Dice) -> Iterator[Values]:
        """Single changes. With no accepted draft to go by, not only of what the reason names."""
        words = set(re.findall(r"[a-z]\w+", reason.lower()))
        words |= {part for word in words for part in word.split("_")}
        scores = {
            name: 2 * (name in words) + 2 * (value in words) + len(words & {*name.split("_")})
            for name, value in draft.picked.items()
        }
        ranked = sorted(scores, key=lambda k: (-scores[k], -self._blamed[k], k not in draft.values))
        named = [name for name in ranked if scores[name]]
        for name in named:
            yield from self._alternatives(draft, name, named, dice)
        if not self._anchors:
            sizes = [name for name, value in draft.values.items() if type(value) is int]
            for number in _numbers(reason):
                yield from ({name: number} for name in sizes if draft.values[name] != number)
            for name in ranked[len(named) :] if self._insists else ():
                is_word = isinstance(draft.picked[name], str)
                yield from islice(self._alternatives(draft, name, [], dice), 1 + 2 * is_word)

    def _alternatives(
        self, draft: Draft, name: str, named: list[str], dice: Dice
    ) -> Iterator[Values]:
        choice, taken = draft.offered[name], self._taken.get(name)
        tried = [dice.among(taken)] if taken else []
        tried += [draft.picked[k] for k in named if choice.is_size and draft.offered[k].is_size]
        tried += [choice.default, *(choice.draw(dice) for _ in range(2 if choice.is_size else 5))]
        others = (v for v in dict.fromkeys(tried) if v not in (REQUIRED, draft.picked[name]))
        return ({name: value} for value in others)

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
        return draw(draft.subject, dice, changes, attempts=2) if afresh else None
    return None


def _guesses(draft: Draft, reason: str, held: Values, dice: Dice) -> Iterator[Draft]:
    """Plain drafts with round sizes, for a backend whose reasons lead nowhere."""
    for _ in range(MOST_GUESSES):
        size, guess = dice.among((*ROUND, *_numbers(reason))), {}
        for name, choice in draft.offered.items():
            if choice.is_size and type(draft.picked[name]) is int:
                guess[name] = size if dice.chance(0.75) else 1
            elif choice.default is False and "." not in name and dice.chance(0.15):
                guess[name] = True
        with suppress(NothingValid):
            yield draw(draft.subject, dice, guess | held, plain=True, attempts=3)
