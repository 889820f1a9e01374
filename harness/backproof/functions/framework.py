"""What a framework supplies, so that its functions can be checked."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from backproof.functions.noise import Noise
from backproof.system.errors import Malformed
from backproof.tensors.arrays import Array, Tensors

Named: TypeAlias = dict[str, Any]
Function: TypeAlias = Callable[..., Any]


class Reference(Protocol):
    """A function that runs in float64, whatever it casts to. Real arrays come in float64."""

    needs: set[str]
    """The purposes of further noisy runs, as `Errors` notes them."""
    inexact: str
    """Why its values are not good enough to judge float64 by, if they are not."""

    def outputs(self, inputs: Tensors, variables: Sequence[str]) -> tuple[Tensors, list[str]]:
        """The outputs, and the names of those that have a gradient with respect to `variables`."""

    def run(
        self, inputs: Tensors, variables: Sequence[str], upstream: Tensors, noise: Noise | None
    ) -> tuple[Tensors, Tensors]:
        """The outputs, and the gradient of each variable."""


class Pending(NamedTuple):
    """A kernel's forward pass, in the framework's own tensors."""

    inputs: Named
    outputs: Named
    backward: Callable[[Named], Named]
    """From the upstream gradients to those of the variables."""


class Framework(Protocol):
    version: str
    mutable: bool
    """Whether its tensors have strides and can be overwritten."""
    script: str
    """The source of `run(kernel, path)`, for a script that shows a failure."""

    def reference(self, function: Function) -> Reference: ...

    def is_tensor(self, value: object) -> bool: ...

    def to_native(self, array: Array) -> Any:
        """On the kernel's device, with the same strides."""

    def to_numpy(self, tensor: Any) -> Array: ...

    def forward(self, kernel: Function, inputs: Tensors, variables: Sequence[str]) -> Pending: ...


def named_outputs(found: object, is_tensor: Callable[[object], bool]) -> Named:
    """One tensor is `y`, a sequence is `y0`, `y1` and so on, and a mapping keeps its keys."""
    if isinstance(found, Mapping):
        named = {str(name): value for name, value in found.items()}
    elif isinstance(found, tuple | list):
        named = {f"y{number}": value for number, value in enumerate(found)}
    else:
        named = {"y": found}
    outputs = {name: value for name, value in named.items() if value is not None}
    for value in outputs.values() if outputs else [None]:
        if not is_tensor(value):
            raise Malformed(
                f"it must return a tensor, or a flat tuple or dict of tensors, but returns "
                f"{type(value).__name__}"
            )
    return outputs
