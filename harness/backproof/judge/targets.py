"""The tensors that a backend must match, and how closely."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from backproof.interface.backend import Scope
from backproof.interface.replay import judged_steps
from backproof.model.golden import SHARES, Golden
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
    """The tolerance by the tensor's scale."""
    relative: float = 0.0
    by_code: Array | None = None
    codes: Array | None = None
    """If given, each element has its own tolerance in place of that: `by_code[codes]`."""

    def allowed(self, part: slice = slice(None)) -> Array | float:
        """The tolerances of the flattened tensor."""
        if self.by_code is not None and self.codes is not None:
            return np.asarray(self.by_code[self.codes.reshape(-1)[part]])
        if self.relative:
            return np.asarray(self.absolute + self.relative * abs(self.expected.reshape(-1)[part]))
        return self.absolute

    def tolerances(self) -> Array:
        return np.broadcast_to(self.allowed(), self.expected.size).reshape(self.expected.shape)

    def ratios(self, actual: Array) -> Array:
        """Each element's error over its tolerance. NaN counts as infinitely wrong."""
        return self._ratios(actual.reshape(-1), slice(None)).reshape(actual.shape)

    def worst(self, actual: Array) -> float:
        return max((float(ratios.max()) for ratios in self._chunks(actual)), default=0.0)

    def count_over(self, ratio: float, actual: Array) -> int:
        return sum(int((ratios > ratio).sum()) for ratios in self._chunks(actual))

    def _chunks(self, actual: Array) -> Iterator[Array]:
        flat = actual.reshape(-1)
        return (self._ratios(flat, slice(at, at + CHUNK)) for at in range(0, flat.size, CHUNK))

    def _ratios(self, flat: Array, part: slice) -> Array:
        with np.errstate(all="ignore"):
            error = abs(np.subtract(flat[part], self.expected.reshape(-1)[part], dtype=np.float64))
            ratios: Array = error / self.allowed(part)
        if (undefined := np.isnan(ratios)).any():
            ratios[undefined] = np.where(error[undefined] == 0, 0, np.inf)
        return ratios


def targets(
    golden: Golden, dtype: str, scope: Scope = "training", tolerance: Tolerance = STANDARD
) -> Iterator[Target]:
    """The tensors that count in this dtype and scope, in the order of their computation."""
    case = golden.case
    steps = judged_steps(case, scope)
    codes = golden.element_scales.get(golden.float32_as if dtype == "float32" else dtype)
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
                judged_in, scale = golden.judged_in(name, dtype), golden.scales[step][name]
                absolute = tolerance.absolute(judged_in, scale)
                if codes and not tolerance.plain:
                    by_code = tolerance.absolute(judged_in, SHARES * scale)
                    yield Target(
                        step, name, expected, required, absolute, 0, by_code, codes[step][name]
                    )
                else:
                    yield Target(step, name, expected, required, absolute, tolerance.rtol or 0.0)
