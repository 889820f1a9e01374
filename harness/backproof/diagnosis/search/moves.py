"""Ways to misread an array along one axis. Each docstring completes "the array is ..."."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from backproof.tensors.arrays import Array

Move: TypeAlias = Callable[..., Array]


def _kept(x: Array, axis: int, part: Any) -> Array:
    kept = np.zeros_like(x)
    np.moveaxis(kept, axis, 0)[part] = np.moveaxis(x, axis, 0)[part]
    return kept


def reverse(x: Array, axis: int) -> Array:
    """reversed along {axis}"""
    return np.flip(x, axis)


def all_first(x: Array, axis: int) -> Array:
    """taken from the first index of {axis} for every index"""
    return x.take([0] * x.shape[axis], axis)


def all_last(x: Array, axis: int) -> Array:
    """taken from the last index of {axis} for every index"""
    return x.take([-1] * x.shape[axis], axis)


def only_first(x: Array, axis: int) -> Array:
    """zero except at the first index of {axis}"""
    return _kept(x, axis, slice(1))


def only_last(x: Array, axis: int) -> Array:
    """zero except at the last index of {axis}"""
    return _kept(x, axis, slice(-1, None))


def without_first(x: Array, axis: int) -> Array:
    """zero at the first index of {axis}"""
    return _kept(x, axis, slice(1, None))


def without_last(x: Array, axis: int) -> Array:
    """zero at the last index of {axis}"""
    return _kept(x, axis, slice(-1))


def delayed(x: Array, axis: int) -> Array:
    """shifted one index up {axis}, with a zero at the start"""
    return without_first(np.roll(x, 1, axis), axis)


def advanced(x: Array, axis: int) -> Array:
    """shifted one index down {axis}, with a zero at the end"""
    return without_last(np.roll(x, -1, axis), axis)


def rolled_up(x: Array, axis: int) -> Array:
    """rotated one index up {axis}"""
    return np.roll(x, 1, axis)


def rolled_down(x: Array, axis: int) -> Array:
    """rotated one index down {axis}"""
    return np.roll(x, -1, axis)


def halves_swapped(x: Array, axis: int) -> Array:
    """taken with the two halves of {axis} swapped"""
    return np.roll(x, x.shape[axis] // 2, axis)


def averaged(x: Array, axis: int) -> Array:
    """replaced by its mean over {axis}"""
    return np.asarray(np.zeros_like(x) + x.mean(axis, keepdims=True))


def centered(x: Array, axis: int) -> Array:
    """taken less its mean over {axis}"""
    return np.asarray(x - x.mean(axis, keepdims=True))


def without_tail(x: Array, axis: int, count: int) -> Array:
    """zero past the last multiple of {count} along {axis}"""
    return _kept(x, axis, slice(x.shape[axis] // count * count))


def without_later_tail(x: Array, axis: int, count: int) -> Array:
    """zero past the last multiple of {count} along {axis}, if that is longer than {count}"""
    return without_tail(x, axis, count) if x.shape[axis] > count else x


def first_block(x: Array, axis: int, count: int) -> Array:
    """zero from the index {count} of {axis} on"""
    return _kept(x, axis, slice(count))


def last_block(x: Array, axis: int, count: int) -> Array:
    """zero except in the last block of {count} along {axis}"""
    return _kept(x, axis, slice((x.shape[axis] - 1) // count * count, None))


def interleaved(x: Array, axis: int, count: int) -> Array:
    """read in interleaved groups ({count} of them) along {axis}, not consecutive ones"""
    return x.take(np.arange(x.shape[axis]).reshape(-1, count).T.ravel(), axis)


def consecutive(x: Array, axis: int, count: int) -> Array:
    """read in consecutive groups ({count} of them) along {axis}, not interleaved ones"""
    return interleaved(x, axis, x.shape[axis] // count)


ALONG: tuple[Move, ...] = (
    *(reverse, all_first, all_last, only_first, only_last, without_first, without_last),
    *(delayed, advanced, rolled_up, rolled_down, halves_swapped, averaged, centered),
)
IN_BLOCKS: tuple[Move, ...] = (without_tail, without_later_tail, first_block, last_block)
IN_GROUPS: tuple[Move, ...] = (interleaved, consecutive)
BLOCKS = (2, 4, 8, 16, 32, 64, 128)
BY_NAME: dict[str, Move] = {move.__name__: move for move in (*ALONG, *IN_BLOCKS, *IN_GROUPS)}


def counts(numbers: Mapping[str, Any]) -> list[str]:
    """The options that may be a number of groups, as formulas."""
    options = {name: value for name, value in numbers.items() if not name.endswith("_size")}
    return [f"hook.{name}" for name, n in options.items() if type(n) is int and 1 < n < BLOCKS[-1]]


def possible(size: int, numbers: Mapping[str, Any]) -> Iterator[tuple[Move, str]]:
    """The moves that change an axis of this size, each with its `count` as a formula."""
    yield from ((move, "") for move in ALONG if size > 1)
    for block in BLOCKS:
        if size % block and block < 2 * size:
            yield without_tail, str(block)
        yield from ((move, str(block)) for move in IN_BLOCKS[1:] if size > block)
    if size > 2 and size % 2 == 0:  # Two halves, or pairs.
        yield from ((move, "2") for move in IN_GROUPS)
    for count in counts(numbers):
        if size % numbers[count.removeprefix("hook.")] == 0:
            yield from ((move, count) for move in IN_GROUPS)
