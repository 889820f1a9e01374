"""Array types that backends exchange with the harness."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]
Tensors: TypeAlias = dict[str, Array]


class SparseRows(NamedTuple):
    """A gradient that is zero outside some rows. A row that is listed twice gets the sum."""

    rows: Array
    values: Array
    shape: Shape

    def dense(self) -> Array:
        """Rows are summed in float32 or more, since a 16-bit sum soon stops growing."""
        wide = self.values.astype(np.promote_types(self.values.dtype, np.float32), copy=False)
        total = np.zeros(self.shape, wide.dtype)
        np.add.at(total, self.rows, wide)
        return total.astype(self.values.dtype, copy=False)


Gradient: TypeAlias = Array | SparseRows


def dense(gradient: Gradient) -> Array:
    return gradient.dense() if isinstance(gradient, SparseRows) else gradient


def is_integer(array: Array) -> bool:
    return array.dtype.kind in "iu"
