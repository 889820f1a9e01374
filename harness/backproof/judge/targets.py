"""The tensors that a backend must match, and how closely."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from backproof.interface.backend import Scope
from backproof.interface.replay import judged_steps
from backproof.model.golden import Golden
from backproof.results.tolerance import STANDARD, Tolerance
from backproof.tensors.arrays import Array, is_integer
from backproof.tensors.dtypes import numpy_dtype
from backproof.tensors.names import role_of

CHUNK = 1 << 18  # elements compared at a time, which bounds the memory that comparing takes
SCOPE_ROLES = {"forward": ("output",), "placement": ("placement",)}


@dataclass(frozen=True)
class Target:
    """One tensor that a backend must match."""

    step: int
    name: str
    expected: Array
    required: bool
    absolute: float
    relative: float = 0.0

    def ratios(self, actual: Array) -> Array:
        """Each element's error over its tolerance. NaN counts as infinitely wrong."""
        return self._ratios(actual.reshape(-1), self.expected.reshape(-1)).reshape(actual.shape)

    def worst(self, actual: Array) -> float:
        return max(self._worst(*pair) for pair in self._chunks(actual))

    def count_over(self, ratio: float, actual: Array) -> int:
        return sum(int((self._ratios(*pair) > ratio).sum()) for pair in self._chunks(actual))

    def _chunks(self, actual: Array) -> Iterator[tuple[Array, Array]]:
        got, wanted = actual.reshape(-1), self.expected.reshape(-1)
        return ((got[at : at + CHUNK], wanted[at : at + CHUNK]) for at in range(0, got.size, CHUNK))

    def _worst(self, actual: Array, expected: Array) -> float:
        if self.absolute and not self.relative:  # The usual rule needs only the largest error.
            with np.errstate(all="ignore"):
                error = float(abs(np.subtract(actual, expected, dtype=np.float64)).max())
            return math.inf if math.isnan(error) else error / self.absolute
        return float(self._ratios(actual, expected).max())

    def _ratios(self, actual: Array, expected: Array) -> Array:
        allowed = self.absolute + self.relative * abs(expected) if self.relative else self.absolute
        with np.errstate(all="ignore"):
            error = abs(actual.astype(np.float64) - expected)
            ratios: Array = error / allowed
        ratios[np.isnan(ratios)] = np.inf
        ratios[error == 0] = 0
        return ratios


def targets(
    golden: Golden, dtype: str, scope: Scope = "training", tolerance: Tolerance = STANDARD
) -> Iterator[Target]:
    """The tensors that count in this dtype and scope, in the order of their computation."""
    case = golden.case
    steps = judged_steps(case, scope)
    for step, tensors in golden.expected.items():
        for name, expected in tensors.items():
            role = role_of(name)
            if step >= steps or role not in SCOPE_ROLES.get(scope, (role,)):
                continue
            held_in = case.dtype_of(name, dtype)
            # A master copy that is no wider than its weight need not exist.
            required = golden.plans[step][name].required and (role != "master" or held_in != dtype)
            if is_integer(expected):
                yield Target(step, name, expected, required, 0.0)
            elif name in case.exact:
                rounded = expected.astype(numpy_dtype(held_in)).astype(np.float64)
                yield Target(step, name, rounded, required, 0.0)
            else:
                absolute = tolerance.absolute(held_in, golden.scales[step][name])
                yield Target(step, name, expected, required, absolute, tolerance.rtol or 0.0)
