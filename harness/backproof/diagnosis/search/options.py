"""Changes to an option, which derive from its declaration."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, permutations
from typing import Any

import msgspec
import numpy as np
from msgspec import NODEFAULT
from msgspec.structs import asdict

from backproof.backends.numpy.layer import altered
from backproof.diagnosis.search.change import Change
from backproof.diagnosis.search.equations import text
from backproof.diagnosis.search.unknowns import Unknown
from backproof.ops.declaration import O, Options, defaults


@dataclass(frozen=True)
class OtherOptions(Change):
    words: str
    formulas: Mapping[str, str]
    """For each changed option, its value in terms of the right ones."""

    def describe(self) -> str:
        return self.words

    def options(self, op: O) -> O:
        given = asdict(op)
        return altered(
            op, **{k: eval(one, {"np": np, **given}) for k, one in self.formulas.items()}
        )


def _set(name: str, formula: str) -> Change:
    shown = text(ast.parse(formula, mode="eval"))
    return OtherOptions(f"the option `{name}` is taken as `{shown}`", {name: formula})


def ignored(op: Options) -> Iterator[Change]:
    """An option is at its default, at zero, or at another of its choices."""
    for name, value in asdict(op).items():
        default = defaults(type(op))[name]
        neutral = [] if default is NODEFAULT else [default]
        neutral += [0] * isinstance(value, float) + [False] * (value is True)
        if isinstance(value, tuple) and all(isinstance(one, int) for one in value):
            for one in (0, 1):
                yield _set(name, f"({one},) * len({name})")
        for other in neutral:
            if other != value:
                words = f"the option `{name}` is ignored, and taken as `{other!r}`"
                yield OtherOptions(words, {name: repr(other)})
        for other in (one for one in _choices(type(op))[name] if one != value):
            words = f"`{name}={value!r}` is computed as `{name}={other!r}`"
            yield OtherOptions(words, {name: f"{other!r} if {name} == {value!r} else {name}"})
            if other not in neutral:
                yield _set(name, repr(other))
        if isinstance(value, bool):
            yield _set(name, f"not {name}")


def confused(op: Options) -> Iterator[Change]:
    """An option is mixed up with another, or read by another convention."""
    given = {name: value for name, value in asdict(op).items() if not isinstance(value, bool)}
    for a, b in combinations(given, 2):
        if type(given[a]) is type(given[b]) and given[a] != given[b]:
            yield OtherOptions(f"the options `{a}` and `{b}` are swapped", {a: b, b: a})
    for a, b in permutations(given, 2):
        if type(given[a]) is type(given[b]) and given[a] != given[b]:
            yield _set(a, b)
            if isinstance(given[a], float) and given[a] and not given[b]:
                yield OtherOptions(f"`{a}` is applied as `{b}`", {a: "0.0", b: f"{a} + {b}"})
    for name, value in given.items():
        yield from (_set(name, form.format(name)) for form in _conventions(value))


def _conventions(value: object) -> list[str]:
    match value:
        case float():
            return ["1 - {0}", "{0} ** 2", "{0} ** 0.5", "1 / {0}", "-{0}"]
        case int():
            return ["{0} - 1", "{0} + 1", "-1", "0", "1"]
        case (int(), *_):
            steps = [f"[n {sign} 1 for n in {{0}}]" for sign in "-+"]
            return ["{0}[::-1]", "{0}[:1] * len({0})", "{0}[-1:] * len({0})", "{0}[-1:]", *steps]
        case (tuple(), *_):
            ends = ["{0}[::-1]", "[(b, a) for a, b in {0}]"]
            return [*ends, "[(a, a) for a, b in {0}]", "[(b, b) for a, b in {0}]"]
    return []


def fixed(op: Options) -> Iterator[Unknown]:
    """An amount is a constant."""
    for name, value in asdict(op).items():
        if isinstance(value, float) and value:
            yield Unknown(partial(_set, name), value, {})


def scaled(op: Options) -> Iterator[Unknown]:
    for name, value in asdict(op).items():
        if isinstance(value, float) and value:
            yield Unknown(partial(_multiplied, name), 1, {})


def _multiplied(name: str, factor: str) -> Change:
    return _set(name, f"{factor} * {name}")


@cache
def _choices(kind: type[Options]) -> dict[str, list[Any]]:
    info = msgspec.inspect.type_info(kind)
    assert isinstance(info, msgspec.inspect.StructType)
    return {field.name: list(_values(field.type)) for field in info.fields}


def _values(kind: msgspec.inspect.Type) -> Iterator[Any]:
    match kind:
        case msgspec.inspect.Metadata():
            yield from _values(kind.type)
        case msgspec.inspect.UnionType():
            yield from (value for one in kind.types for value in _values(one))
        case msgspec.inspect.LiteralType():
            yield from kind.values
        case msgspec.inspect.BoolType():
            yield from (False, True)
