"""A large case's expected tensors and scales, computed by the NumPy backend when asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import TypeVar

import numpy as np

from backproof.backends.numpy import NumpyBackend
from backproof.generate.element_scales import FLOOR, HALF_FLOOR
from backproof.generate.linear_noise import NOISE_EPS, HalfNoise, WideNoise, linear_replay
from backproof.interface.replay import Replay, replay
from backproof.model.case import Case
from backproof.model.golden import Golden, encode_scales
from backproof.model.plan import plan
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import DTYPES, HALF
from backproof.tensors.names import unmastered

K = TypeVar("K")
V = TypeVar("V")
RUNS = 4
TILE_ROWS, TILE_ELEMENTS = 8, 128
"""Four runs are too few for one element, so it takes the largest noise in a tile around it."""


class Deferred(Mapping[K, V]):
    """Computes a value when it is first asked for."""

    def __init__(self, keys: Collection[K], compute: Callable[[K], V]) -> None:
        self._keys, self._compute, self._known = keys, compute, dict[K, V]()

    def __getitem__(self, key: K) -> V:
        if key not in self._keys:
            raise KeyError(key)
        if key not in self._known:
            self._known[key] = self._compute(key)
        return self._known[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class Reference:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.plans = {n: names for n, names in enumerate(plan(case)) if case.steps[n].checked}
        self._noise: dict[bool, dict[int, Tensors]] = {}
        self._codes: dict[tuple[bool, int, str], Array] = {}

    def golden(self, dtypes: tuple[str, ...] = DTYPES) -> Golden:
        expected = Deferred(self.plans, lambda step: self.expected[step])
        scales = Deferred(self.plans, lambda step: self.scales[step])
        return Golden(
            self.case, expected, scales, dtypes, {}, Deferred(dtypes, self.element_scales)
        )

    @cached_property
    def expected(self) -> dict[int, Tensors]:
        return self.compute()

    def compute(self) -> dict[int, Tensors]:
        return self._planned(replay(NumpyBackend(), self.case, "float64"))

    @cached_property
    def scales(self) -> dict[int, dict[str, float]]:
        return {
            step: {
                k: max(_largest(v), _largest(self.noise(False)[step][k])) for k, v in one.items()
            }
            for step, one in self.expected.items()
        }

    def element_scales(self, dtype: str) -> dict[int, Tensors]:
        return {
            step: {k: self.codes(self.case.dtype_of(k, dtype) in HALF, step, k) for k in names}
            for step, names in self.plans.items()
        }

    def codes(self, half: bool, step: int, name: str) -> Array:
        """The elements' scales of a tensor that is held in 16 bits, or in more."""
        if (half, step, name) not in self._codes:
            value, whole = _as_matrix(self.expected[step][name]), self.scales[step][name]
            floor = (HALF_FLOOR if half else FLOOR) * _largest(value)
            codes = encode_scales(np.maximum(self.noise(half)[step][name], floor), whole)
            for axis, tile in enumerate(_tile(value)):
                sizes = np.diff([*range(0, codes.shape[axis] * tile, tile), value.shape[axis]])
                codes = np.repeat(codes, sizes, axis)
            own = encode_scales(np.abs(value, dtype=np.float32), whole)
            self._codes[half, step, name] = np.maximum(codes, own).ravel()
        return self._codes[half, step, name]

    def noise(self, half: bool) -> dict[int, Tensors]:
        """For each tile of each tensor, the largest error of the noisy runs over their eps."""
        if half not in self._noise:
            runs = [self._errors(run, HalfNoise if half else WideNoise) for run in range(RUNS)]
            self._noise[half] = {
                step: {k: np.max([run[step][k] for run in runs], 0) / NOISE_EPS for k in names}
                for step, names in self.plans.items()
            }
        return self._noise[half]

    def _errors(self, run: int, noise: type[HalfNoise]) -> dict[int, Tensors]:
        exact = self.expected
        return {
            step: {
                k: _pooled(np.subtract(v, exact[step][k], dtype=v.dtype)) for k, v in one.items()
            }
            for step, one in self._planned(linear_replay(self.case, run, noise)).items()
        }

    def _planned(self, done: Replay) -> dict[int, Tensors]:
        if done.status:
            raise BackproofError(f"the reference cannot run {self.case.id}: {done.message}")
        return {
            step: {name: done.steps[step][unmastered(name)] for name in names}
            for step, names in self.plans.items()
        }


def _largest(x: Array) -> float:
    return float(max(x.max(), -x.min()))


def _as_matrix(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def _tile(matrix: Array) -> tuple[int, int]:
    """A tile's rows and columns. The last tile of each axis also takes what is left over."""
    rows, columns = matrix.shape
    height = min(rows, max(TILE_ROWS, TILE_ELEMENTS // columns))
    return height, min(columns, TILE_ELEMENTS // height)


def _pooled(errors: Array) -> Array:
    matrix = abs(_as_matrix(np.asarray(errors)))
    for tile in _tile(matrix):
        whole = len(matrix) // tile * tile
        pooled = matrix[:whole].reshape(-1, tile, matrix.shape[1]).max(1)
        pooled[-1] = matrix[whole - tile :].max(0)
        matrix = pooled.T
    return matrix
