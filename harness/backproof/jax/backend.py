"""A backend made of a JAX user's own functions and optax transformations."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

import jax

from backproof.bases.backend import PlainBackend, Slots
from backproof.bases.constructor import RATES, Constructor
from backproof.bases.description import describe
from backproof.bases.signatures import name_of, parameters_of
from backproof.jax.scripts import OP, OPTIMIZER
from backproof.model.case import Case
from backproof.system.errors import BackproofError


class Backend(PlainBackend):
    """Fill in `ops` with functions of arrays, or `optimizers` with functions like `optax.adamw`.

        class Mine(backproof.jax.Backend):
            ops = {"rms_norm": lambda x, scale, epsilon: my_kernel(x, scale, epsilon)}
            optimizers = {"adam": my_adamw}

    A case that uses a tensor or an option that a signature does not name is unsupported.
    """

    _scripts = OP, OPTIMIZER

    def __init__(self, device: str = "cpu") -> None:
        try:
            self.device = jax.devices(device)[0]
        except RuntimeError as error:
            raise BackproofError(f"JAX has no device {device!r} here: {error}") from None
        place = "" if device == "cpu" else f" on {self.device.device_kind}"
        super().__init__(f"JAX {jax.__version__}{place}", device)

    def _parameters(self, optimizer: Callable[..., Any]) -> Mapping[str, Parameter]:
        if not callable(optimizer):
            raise BackproofError("give the function that makes the transformation, not its result")
        if not (found := parameters_of(optimizer)).keys() & RATES:
            raise BackproofError(f"{name_of(optimizer)} must take {' or '.join(RATES)}")
        return found

    def _steps(
        self, case: Case, dtype: str, constructor: Constructor | None, slots: Slots
    ) -> Iterator[Mapping[str, Any]]:
        # Imported here, since checking a function needs neither Flax nor optax.
        from backproof.jax.run import Run
        from backproof.jax.updater import FunctionUpdater

        updater: Any = constructor and partial(
            FunctionUpdater, constructor=constructor, slots=slots
        )
        return Run(self, self._ops, updater, self.device).run(case, dtype)


def describe_optimizer(optimizer: Callable[..., Any], *, device: str = "cpu") -> str:
    """Say which rule and conventions a function like `optax.adamw` has, or how it differs."""
    return describe(Backend(device), optimizer)
