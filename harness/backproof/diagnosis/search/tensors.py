"""Changes to a tensor that an op takes or gives, which derive from its declared axes."""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from backproof.diagnosis.search import moves
from backproof.diagnosis.search.change import Change, Side, with_count
from backproof.diagnosis.search.equations import text
from backproof.diagnosis.search.hook import Hook, axis_names
from backproof.diagnosis.search.tracing import Trace
from backproof.diagnosis.search.unknowns import Unknown
from backproof.ops.declaration import Op
from backproof.tensors.arrays import Array, dense, is_integer

NOUNS = {
    "input": "the input `{}`",
    "weight": "the weight `{}`",
    "output": "the output `{}`",
    "upstream": "the gradient that arrives at `{}`",
    "gradient": "the gradient of `{}`",
    "slot": "the slot `{}`, as each step reads it,",
}
EVERY = "each weight"
LAST = "its last axis"


class Use(NamedTuple):
    """A tensor as an edit meets it."""

    x: Array
    name: str
    others: Mapping[str, Any]
    hook: Hook

    def axes(self, label: str) -> list[int]:
        """Those with this name. The unnamed ones count as one."""
        op = self.hook.options
        names = axis_names(op, self.name, self.x.ndim) if isinstance(op, Op) else []
        if label == LAST or label.startswith("-"):
            return [-1 if label == LAST else int(label)]
        return [place for place, name in enumerate(names) if name == label]

    def kin(self) -> list[str]:
        """The same weight of each layer and direction."""
        own = _declared(self.name, self.hook.options), self.x.shape
        return [
            k for k, v in self.others.items() if (_declared(k, self.hook.options), v.shape) == own
        ]


Edit = Callable[[Use], Any]


def _declared(name: str, op: object) -> str:
    """The weights of several layers or directions share one declaration."""
    stems = [stem for stem in getattr(op, "weights", ()) if name.startswith(stem)]
    return max(stems, key=len, default=name)


@dataclass(frozen=True)
class Tensor:
    side: Side
    name: str
    """Its own, that of its declaration, or `EVERY`."""

    def has(self, name: str, op: object) -> bool:
        if self.name == EVERY:
            return _declared(name, op) in getattr(op, "weights", ())
        return self.name in (name, _declared(name, op))

    def edited(self, words: str, edit: Edit) -> Change:
        noun = NOUNS[self.side].replace("`{}`", EVERY if self.name == EVERY else f"`{self.name}`")
        return OtherTensor(self, f"{noun} is {words}", edit)

    def computed(self, words: str, formula: str) -> Change:
        return self.edited(words, lambda use: eval(formula, {"np": np, **use._asdict()}))

    def multiplied(self, factor: str) -> Change:
        shown = text(ast.parse(factor, mode="eval")).replace("x.s", "its s")
        return self.computed(f"multiplied by `{shown}`", f"x * ({factor})")


class OtherTensor(Change):
    def __init__(self, tensor: Tensor, words: str, edit: Edit) -> None:
        self.tensor, self.words, self.edit = tensor, words, edit
        self.in_forward = tensor.side in ("input", "weight", "output")

    def describe(self) -> str:
        return self.words

    def tensors(self, side: Side, values: Mapping[str, Any], hook: Hook) -> Mapping[str, Any]:
        if side != self.tensor.side:
            return values
        names = [name for name in values if self.tensor.has(name, hook.options)]
        new = {name: self.edit(Use(dense(values[name]), name, values, hook)) for name in names}
        return {name: value for name, value in {**values, **new}.items() if value is not None}


@dataclass(frozen=True)
class OtherOrder(Change):
    """The op works on an axis in another order, and gives its results in the right one."""

    words: str
    there: Edit
    back: Edit

    def describe(self) -> str:
        return self.words

    def tensors(self, side: Side, values: Mapping[str, Any], hook: Hook) -> Mapping[str, Any]:
        edit = self.back if side in ("output", "gradient") else self.there
        return {name: edit(Use(dense(x), name, values, hook)) for name, x in values.items()}


def tensors_of(trace: Trace) -> dict[Tensor, Use]:
    hook, found = Hook(), {}
    hook.options = trace.op
    for side, values in trace.seen.items():
        for name, value in values.items():
            if side == "slot" and name in ("weight", "master"):
                continue
            for key in (_declared(name, trace.op), EVERY, name):
                if (tensor := Tensor(side, key)).has(name, trace.op):
                    found[tensor] = Use(dense(value), name, values, hook)
    return found


def poisoned(tensor: Tensor, use: Use) -> Change | None:
    return None if is_integer(use.x) else tensor.computed("not a number", "x * np.nan")


def plain(tensor: Tensor, use: Use, trace: Trace) -> Iterator[Change]:
    if tensor.side in ("input", "slot"):
        yield tensor.edited("ignored, as if it were not given", lambda use: None)
        yield tensor.edited("not carried over from the step before", _only_at_first)
        yield tensor.edited("ignored in the first step", lambda u: u.x if u.hook.step else None)
    yield tensor.computed("zero", "np.zeros_like(x)")
    if is_integer(use.x):
        yield tensor.computed("one too large", "x + 1")
        yield tensor.computed("one too small", "x - 1")
        yield tensor.computed("inverted", "1 - x")
    else:
        yield tensor.computed("negated", "-x")
    if tensor.side in ("input", "weight"):
        yield tensor.computed("taken as 1", "np.ones_like(x)")


def _only_at_first(use: Use) -> Array | None:
    return None if use.hook.step else use.x


def scaled(tensor: Tensor, use: Use, trace: Trace) -> Iterator[Unknown]:
    if not is_integer(use.x):
        scope = {f"hook.{name}": value for name, value in trace.numbers.items()}
        yield Unknown(tensor.multiplied, 1, scope | {"x": use.x})


def misplaced(tensor: Tensor, use: Use, trace: Trace) -> Iterator[Change]:
    """It is taken from another step, tensor, layer or gate, or has another layout."""
    yield tensor.computed("that of the step before", "hook.last_step(x)")
    yield tensor.computed("that of the step before, and zero at first", "hook.last_step(x, 0)")
    yield tensor.computed("that of the first step", "hook.first_step(x)")
    yield tensor.computed("added to that of the earlier steps", "hook.all_steps(x)")
    for dtype in ("float16", "bfloat16"):
        yield tensor.computed(f"rounded to {dtype}", f"hook.rounded(x, {dtype!r})")
    if use.x.ndim > 1:
        yield tensor.computed("transposed", "x.mT.reshape(x.shape)")
        yield tensor.computed("read in column-major order", "x.T.reshape(x.shape)")
        yield tensor.computed(
            "read with its last two axes' sizes swapped", "x.reshape(x.mT.shape).mT"
        )
    for other, value in use.others.items():
        if other != use.name and dense(value).shape == use.x.shape and tensor.name != EVERY:
            yield tensor.computed(f"that of `{other}`", f"others[{other!r}]")
            pair = {use.name: other, other: use.name}
            yield _Swapped(tensor.side, pair)
    if len(use.kin()) > 1:
        for words, place in KIN.items():
            yield tensor.edited(f"that of {words}", partial(_of_kin, place))
    gates = op.blocks(use.name) if isinstance(op := use.hook.options, Op) else ""
    for a, b in combinations(gates, 2):
        order = [gates.index({a: b, b: a}.get(gate, gate)) for gate in gates]
        yield tensor.edited(f"taken with the gates {a} and {b} swapped", partial(_gates, order))
    for gate in gates if gates[1:] else ():
        order = [-1 if one == gate else place for place, one in enumerate(gates)]
        yield tensor.edited(f"zero in the gate {gate}", partial(_gates, order))


KIN: dict[str, Callable[[int], int]] = {
    "the first layer and direction": lambda place: 0,
    "the last layer and direction": lambda place: -1,
    "the first of each pair of directions or layers": lambda place: place - place % 2,
    "the other of each pair of directions or layers": lambda place: place ^ 1,
}


def _of_kin(place: Callable[[int], int], use: Use) -> Any:
    kin = use.kin()
    return use.others[kin[min(place(kin.index(use.name)), len(kin) - 1)]]


def _gates(order: list[int], use: Use) -> Array:
    blocks = np.split(use.x, len(order), -1)
    return np.concatenate([blocks[place] * (place >= 0) for place in order], -1)


class _Swapped(Change):
    def __init__(self, side: Side, pair: dict[str, str]) -> None:
        self.side, self.pair = side, pair
        self.in_forward = side in ("input", "weight", "output")

    def describe(self) -> str:
        first, second = (NOUNS[self.side].format(name) for name in self.pair)
        return f"{first} and {second} are swapped"

    def tensors(self, side: Side, values: Mapping[str, Any], hook: Hook) -> Mapping[str, Any]:
        return {self.pair.get(k, k): v for k, v in values.items()} if side == self.side else values


def _labels(use: Use) -> dict[str, str]:
    op = use.hook.options
    names = axis_names(op, use.name, use.x.ndim) if isinstance(op, Op) else []
    labels = {name: f"the axis `{name}`" for name in names} | {LAST: LAST}
    labels |= {"...": "each spatial or unnamed axis"} if "..." in labels else {}
    places = [at - len(names) for at, name in enumerate(names) if name == "..."]
    return labels | {str(at): f"its axis {at}" for at in places[-3:]}


def _moved(move: moves.Move, label: str, count: str, use: Use) -> Array:
    more = [eval(count, {"hook": use.hook})] if count else []
    axes = use.axes(label) if use.x.ndim else []
    return reduce(lambda x, axis: move(x, axis, *more), axes, use.x)


def along_axes(tensor: Tensor, use: Use, trace: Trace) -> Iterator[Change]:
    for label, axis in _labels(use).items() if use.x.ndim else ():
        size = max(use.x.shape[one] for one in use.axes(label))
        for move, count in moves.possible(size, trace.numbers):
            make = partial(_along, tensor, move, label, axis)
            yield with_count(make, count, move in moves.IN_BLOCKS)


def _along(tensor: Tensor, move: moves.Move, label: str, axis: str, count: str) -> Change:
    words = str(move.__doc__).format(axis=axis, count=count.removeprefix("hook."))
    return tensor.edited(words, partial(_moved, move, label, count))


def other_orders(trace: Trace) -> Iterator[Change]:
    uses = [use for use in tensors_of(trace).values() if use.x.ndim]
    for label, axis in {k: v for use in uses for k, v in _labels(use).items()}.items():
        there = partial(_moved, moves.reverse, label, "")
        yield OtherOrder(f"the op works from the other end of {axis}", there, there)
        for name in moves.counts(trace.numbers):
            there, back = (partial(_moved, move, label, name) for move in moves.IN_GROUPS)
            words = (
                f"the `{name.removeprefix('hook.')}` along {axis} are interleaved, not consecutive"
            )
            yield OtherOrder(words, there, back)
