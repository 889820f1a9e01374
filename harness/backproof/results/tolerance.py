"""How far from a golden a right backend may be."""

from typing import Any

import msgspec

from backproof.tensors.dtypes import EPS, SMALLEST_NORMAL

K = {"float32": 32.0, "float64": 32.0, "float16": 4.0, "bfloat16": 4.0}


class Tolerance(msgspec.Struct, frozen=True, omit_defaults=True):
    """The suite's rule, `K * eps * (scale + smallest normal)`, or a user's override of it.

    Setting `rtol` or `atol` replaces the rule by `atol + rtol * |expected|` for each element.
    """

    k: float | None = None
    rtol: float | None = None
    atol: float | None = None

    @property
    def plain(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def absolute(self, dtype: str, scale: Any) -> Any:
        """The part that does not depend on the expected value, for one scale or for an array."""
        if self.plain:
            return self.atol or 0.0
        k = K[dtype] if self.k is None else self.k
        return k * EPS[dtype] * (scale + SMALLEST_NORMAL[dtype])

    def override(self) -> str:
        """Describe what the user changed; empty for the suite's own rule."""
        values = msgspec.structs.asdict(self)
        return ", ".join(f"{name}={value:g}" for name, value in values.items() if value is not None)


STANDARD = Tolerance()
