"""Make a set of choices simpler while it still fails, and find the sizes at which that turns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, TypeAlias

from backproof.explore.choices import Values, shown
from backproof.explore.leaves import Path, leaves, with_leaf

Place: TypeAlias = tuple[str, Path]
Fails: TypeAlias = Callable[[Values], bool | None]
"""Whether these choices fail as the first did. None if they are invalid or give no verdict."""
SCAN = 70
"""A bug may show at one remainder only, so every size below this is tried in the end."""
NOTABLE = 3
BESIDE = (-1, 1, 2, 8, 16, 32, 64)


def shrink(values: Values, fails: Fails, kept: Callable[[], Values] | None = None) -> Values:
    """`kept` gives the choices of the latest failure, if they may be fewer than were tried."""
    tried: set[str] = set()

    def improve(candidates: Callable[[Values], Iterator[Values]]) -> bool:
        nonlocal values
        start, waiting = values, candidates(values)
        while (candidate := next(waiting, None)) is not None:
            if candidate != values and (key := repr(sorted(candidate.items()))) not in tried:
                tried.add(key)
                if fails(candidate):
                    values = kept() if kept else candidate
                    waiting = candidates(values)
        return values != start

    passes = (_least_sizes, _fewer_choices, _fewer_axes, _smaller_sizes, _smaller_pairs, _scan)
    while any(map(improve, passes)):
        pass
    return values


def _places(values: Values) -> dict[Place, int]:
    """The largest first."""
    found = {(name, path): n for name, value in values.items() for path, n in leaves(value)}
    return dict(sorted(found.items(), key=lambda item: -abs(item[1])))


def _with(values: Values, numbers: Mapping[Place, int]) -> Values:
    values = dict(values)
    for (name, path), number in numbers.items():
        values[name] = with_leaf(values[name], path, number)
    return values


def _fewer_choices(values: Values) -> Iterator[Values]:
    """One choice may need another, so pairs go too. Sizes are left to the other passes."""
    for name in reversed(values):
        yield {k: v for k, v in values.items() if k != name}
    words = [name for name, value in values.items() if type(value) is not int]
    for pair in combinations(words, 2) if len(words) < 8 else ():
        yield {k: v for k, v in values.items() if k not in pair}


def _least_sizes(values: Values) -> Iterator[Values]:
    for place, number in _places(values).items():
        yield from (_with(values, {place: least}) for least in (1, 2, 3) if least < number)


def _fewer_axes(values: Values) -> Iterator[Values]:
    """From one list, or from all that are as long."""
    lists = {name: value for name, value in values.items() if isinstance(value, tuple)}
    for name, value in lists.items():
        for group in ([name], [other for other in lists if len(lists[other]) == len(value)]):
            for at in range(len(value)):
                yield values | {k: lists[k][:at] + lists[k][at + 1 :] for k in group}


def _below(number: int) -> list[int]:
    """Smaller numbers that keep a remainder or lie just past a tile, and a bisection's."""
    size, powers = abs(number), [2**exponent for exponent in range(1, abs(number).bit_length())]
    tried = {size - size // power for power in powers} | {size // 2, size - 1, 0}
    for power in powers:
        tried |= {size % power, size % power + power, size - power, power, power + 1}
    return [n if number > 0 else -n for n in sorted(tried) if n < size]


def _smaller_sizes(values: Values) -> Iterator[Values]:
    places = _places(values)
    for place, number in places.items():
        equal = [other for other in places if places[other] == number]
        for group in ([place], equal) if equal[1:] else ([place],):
            yield from (_with(values, dict.fromkeys(group, n)) for n in _below(number))


def _smaller_pairs(values: Values) -> Iterator[Values]:
    """Two sizes of which one divides the other, or exceeds it."""
    places = {place: number for place, number in _places(values).items() if number > 1}
    for (one, larger), (other, smaller) in combinations(places.items(), 2):
        for less in sorted({1, 2, smaller // 2, smaller - 1} - {smaller}):
            yield _with(values, {one: larger - smaller + less, other: less})
            yield _with(values, {one: larger * less // smaller, other: less})
            yield _with(values, {one: less + 1, other: less})


def _scan(values: Values) -> Iterator[Values]:
    for place, number in _places(values).items():
        yield from (_with(values, {place: n}) for n in range(4, min(number, SCAN)))


def boundaries(values: Values, names: Sequence[str], fails: Fails) -> list[str]:
    """For each of these sizes that matters, where the case passes and fails around it."""
    sentences = []
    for (name, path), number in _places(values).items():
        if name not in names or number < NOTABLE:
            continue
        around = sorted({number + step for step in BESIDE} | {2 * number})
        outcomes = {n: fails(_with(values, {(name, path): n})) for n in around} | {number: True}
        passing = [n for n in sorted(outcomes) if outcomes[n] is False]
        failing = [n for n in sorted(outcomes) if outcomes[n]]
        label = name + "".join(f"[{index}]" for index in path)
        if passing:
            sentences.append(f"passes at {label}={_few(passing)}, and fails at {_few(failing)}")
    return sentences


def _few(numbers: Sequence[Any]) -> str:
    *first, last = map(shown, numbers[:4])
    return f"{', '.join(first)} and {last}" if first else last
