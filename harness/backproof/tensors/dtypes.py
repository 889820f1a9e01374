"""The four floating-point types of a run. Importing this does not import NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

DTYPES = ("float32", "float64", "float16", "bfloat16")
HALF = ("float16", "bfloat16")
PRECISIONS = {"float32": "float32", "tf32": "float16", "bfloat16": "bfloat16"}
"""What the factors of float32 products may be rounded to, and the dtype with as many digits."""

EPS = {"float32": 2.0**-23, "float64": 2.0**-52, "float16": 2.0**-10, "bfloat16": 2.0**-7}
SMALLEST_NORMAL = {
    "float32": 2.0**-126,
    "float64": 2.0**-1022,
    "float16": 2.0**-14,
    "bfloat16": 2.0**-126,
}


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the NumPy dtype of that name; bfloat16 is the one from ml_dtypes."""
    import numpy as np

    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)
