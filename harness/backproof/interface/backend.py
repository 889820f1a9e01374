"""The interface that every backend has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

from backproof.model.case import Case
from backproof.tensors.dtypes import DTYPES

Scope: TypeAlias = Literal["training", "forward", "placement"]


class Backend(ABC):
    """Something that can replay a case. `--option KEY=VALUE` reaches `__init__` as a string."""

    scope: Scope = "training"
    """What is judged: everything; outputs up to the first update; or placements alone."""
    dtypes: tuple[str, ...] = DTYPES
    """A run in any other dtype is reported as unsupported."""
    version: str = ""
    """Shown in reports: usually the name and version of the framework."""
    matmul_precision: str = "float32"
    """`tf32` or `bfloat16`, if matrix products in a float32 run round their factors to that."""
    supported_features: tuple[str, ...] = ()
    """Names or globs of later releases' features. A case that needs another is not sent."""

    @abstractmethod
    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        """Yield each step's tensors by name, or raise `Unsupported`.

        The case's floating-point arrays are in `dtype`, and are the backend's to change.
        """
