"""What changed code can call, as `hook.NAME`. A docstring tells the user what a call means."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import asdict

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.diagnosis.search import moves
from backproof.ops.declaration import Op, Options
from backproof.tensors.arrays import Array, SparseRows, Tensors

RANKS = "number_of_ranks"


def axis_names(op: Op, name: str, rank: int) -> list[str]:
    """A name for each axis of a tensor."""
    axes = list(op.axes(name))
    if "..." in axes:
        at = axes.index("...")
        axes[at : at + 1] = ["..."] * (rank + 1 - len(axes))
    return axes if len(axes) == rank else ["..."] * rank


class Hook:
    """It also has the options and sizes of the piece that is running, and the `moves`."""

    tap: Callable[[int, Any], Any]

    def __init__(self) -> None:
        self.start({})

    def start(self, mesh: Mapping[str, int]) -> None:
        self.mesh = mesh
        self.options: Options | None = None
        self.given: Tensors = {}
        self.node, self.step = "", 0
        self.history: dict[tuple[str, int], list[Any]] = defaultdict(list)

    def numbers(self) -> dict[str, Any]:
        """The piece's options, and the sizes of its named axes."""
        found: dict[str, Any] = {RANKS: math.prod(self.mesh.values())} if self.mesh else {}
        found |= {f"ranks_along_{axis}": size for axis, size in self.mesh.items()}
        if isinstance(op := self.options, Op):
            for name, value in reversed(self.given.items()):
                named = zip(axis_names(op, name, value.ndim), value.shape, strict=True)
                found |= {f"{axis}_size": size for axis, size in named if axis.isidentifier()}
        derived = (k for k in dir(op) if isinstance(getattr(type(op), k, None), property))
        return (asdict(op) if op else {}) | {k: getattr(op, k) for k in derived} | found

    def __getattr__(self, name: str) -> Any:
        if name in moves.BY_NAME:
            return moves.BY_NAME[name]
        if self.options and name in self.options.__struct_fields__:
            return getattr(self.options, name)
        if name == RANKS:
            return math.prod(self.mesh.values())
        if name in (numbers := self.numbers()):
            return numbers[name]
        raise AttributeError(name)

    def _record(self, x: Any) -> int:
        """Return how many values came before this one in this step."""
        now = self.history[self.node, self.step]
        now.append(x)
        return len(now) - 1

    def first_step(self, x: Any) -> Any:
        """its value in the first step"""
        turn = self._record(x)
        return self.history[self.node, 0][turn]

    def last_step(self, x: Any, start: Any = None) -> Any:
        """its value in the step before"""
        turn = self._record(x)
        if self.step:
            return self.history[self.node, self.step - 1][turn]
        return x if start is None else 0 * x + start

    def all_steps(self, x: Any) -> Any:
        """its sum over this step and all before"""
        turn = self._record(x)
        return sum(self.history[self.node, step][turn] for step in range(self.step + 1))

    def first_turn(self, x: Any) -> Any:
        """its value the first time that the step comes here"""
        self._record(x)
        return self.history[self.node, self.step][0]

    def last_turn(self, x: Any, start: Any = None) -> Any:
        """its value the time before that the step came here"""
        if turn := self._record(x):
            return self.history[self.node, self.step][turn - 1]
        return x if start is None else 0 * x + start

    def only_first_turn(self, x: Any) -> Any:
        """zero, except the first time that the step comes here"""
        return 0 * x if self._record(x) else x

    def without_first_turn(self, x: Any) -> Any:
        """zero the first time that the step comes here"""
        return x if self._record(x) else 0 * x

    def instead(self, x: Any, other: Any) -> Any:
        """the first is still computed, but the second is used"""
        return other

    def rounded(self, x: Any, dtype: str) -> Array:
        """rounded to that dtype"""
        if dtype == "float16":
            return np.asarray(x).astype(np.float16).astype(np.result_type(x))
        fraction, exponent = np.frexp(x)  # bfloat16 has 8 bits, and its library is slow to load.
        return np.asarray(np.ldexp(np.round(fraction * 256), exponent - 8))

    def sum_in(self, x: Array, axis: int, dtype: str) -> Array:
        """a sum that is rounded to that dtype after each term"""
        total = np.zeros_like(x.sum(axis))
        for term in np.moveaxis(x, axis, 0):
            total = self.rounded(total + self.rounded(term, dtype), dtype)
        return np.asarray(total)

    def assign_at(self, sums: Array, index: Any, terms: Array) -> None:
        """of several terms for one place, only the last stays"""
        sums[index] = terms

    def assign_rows(self, sparse: SparseRows) -> Array:
        """of several terms for one row, only the last stays"""
        rows = np.zeros(sparse.shape, sparse.values.dtype)
        rows[sparse.rows] = sparse.values
        return rows

    def average_rows(self, sparse: SparseRows) -> Array:
        """the terms for one row are averaged, not added"""
        counts = sparse._replace(values=np.ones_like(sparse.values)).dense()
        return np.asarray(sparse.dense() / np.maximum(counts, 1))

    def tile(self, x: Array, count: int, axis: int) -> Array:
        """the whole axis is repeated (a, b, a, b), not each element (a, a, b, b)"""
        return np.concatenate([x] * count, axis)

    def flip_taps(self, x: Array) -> Array:
        """reversed along all axes but the last two"""
        return np.flip(x, tuple(range(x.ndim - 2)))

    def if_matrix(self, x: Array) -> Array:
        """zero for a weight with fewer than two axes"""
        return x * (x.ndim > 1)

    def last_argmax(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        """the last of equal maxima"""
        return np.asarray(x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=keepdims))

    def sigmoid(self, x: Any) -> Any:
        return np.exp(-np.logaddexp(0, -x))

    def normal_cdf(self, x: Array) -> Array:
        return Arithmetic(x.dtype.name).normal_cdf(x)

    def silu(self, x: Any) -> Any:
        return x * self.sigmoid(x)

    def softplus(self, x: Any) -> Any:
        return np.logaddexp(0, x)
