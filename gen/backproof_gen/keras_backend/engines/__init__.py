"""What Keras leaves to the framework beneath it: devices, tensors and differentiation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from backproof.tensors.arrays import Array, SparseRows, dense

Tensor: TypeAlias = Any
Named: TypeAlias = dict[str, Tensor]
Watch: TypeAlias = Callable[[str, Tensor], Tensor]
"""Asks for a tensor's gradient under a name, and returns what to compute with in its place."""
Pass: TypeAlias = Callable[[Watch], tuple[list[Tensor], Named]]
"""A forward pass. Returns the scalars whose sum is differentiated, and the step's tensors."""


class Engine(ABC):
    version: str
    has_sparse_gradients = False

    @abstractmethod
    def scope(self, dtype: str) -> AbstractContextManager[Any]:
        """Within it, the framework computes on the CPU, and can do so in `dtype`."""

    @abstractmethod
    def tensor(self, value: Array) -> Tensor:
        """With the array's dtype, whatever it is."""

    @abstractmethod
    def copy(self, tensor: Tensor) -> Tensor:
        """An equal tensor, through which gradients flow and which no assignment changes."""

    @abstractmethod
    def differentiate(self, forward: Pass) -> tuple[Named, Named]:
        """Return the tensors of the pass, and the gradient of each one that it watches."""

    def sparse_gradient(self, value: SparseRows) -> Tensor:
        return self.tensor(dense(value))

    def rows(self, gradient: Tensor) -> Tensor | None:
        """The rows that a sparse gradient lists, or None for a dense one."""
        return None

    def dense(self, gradient: Tensor) -> Tensor:
        return gradient

    def sum_duplicates(self, gradient: Tensor) -> Tensor:
        """An equal gradient that lists no row twice."""
        return gradient
