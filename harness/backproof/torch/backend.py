"""A backend made of a PyTorch user's own functions and optimizer classes."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial
from inspect import Parameter
from typing import Any

import torch

from backproof.backends.torch import TorchBackend
from backproof.backends.torch.graph import GraphRun
from backproof.backends.torch.settings import fp32_precision, one_thread
from backproof.bases.backend import PlainBackend, Slots
from backproof.bases.constructor import Constructor
from backproof.bases.description import describe
from backproof.bases.signatures import has_rest, is_required, parameters_of
from backproof.interface.walk import within
from backproof.model.case import Case
from backproof.system.errors import BackproofError
from backproof.torch.scripts import OP, OPTIMIZER
from backproof.torch.updater import ClassUpdater


class Backend(PlainBackend):
    """Fill in `ops` with functions of tensors, or `optimizers` with `torch.optim` classes.

        class Mine(backproof.torch.Backend):
            ops = {"rms_norm": lambda x, scale, epsilon: my_kernel(x, scale, epsilon)}
            optimizers = {"adam": MyAdamW}

    A case that uses a tensor or an option that a signature does not name is unsupported.
    """

    _scripts = OP, OPTIMIZER

    def __init__(self, device: str = "cpu", tf32: str = "off") -> None:
        self._torch = TorchBackend(device, tf32)
        self.device = self._torch.device
        if isinstance(self.dtypes, tuple | list) and self.device.type == "mps":
            self.dtypes = tuple(dtype for dtype in self.dtypes if dtype in self._torch.dtypes)
        if tf32 == "on":
            self.matmul_precision = self._torch.matmul_precision
        super().__init__(self._torch.version, device)

    def _parameters(self, optimizer: Callable[..., Any]) -> Mapping[str, Parameter]:
        refuse_instance(optimizer)
        found = dict(list(parameters_of(optimizer).items())[1:])
        kind = optimizer.func if isinstance(optimizer, partial) else optimizer
        bound = optimizer.keywords if isinstance(optimizer, partial) else {}
        # A subclass that takes `**kwargs` hands them on to its base.
        hands_on = has_rest(parameters_of(optimizer))
        for base in getattr(kind, "__mro__", ())[1:]:
            if not hands_on or base in (torch.optim.Optimizer, object):
                break
            inherited = list(parameters_of(base).items())[1:]
            # What the base requires, the subclass may well supply itself, as it does `defaults`.
            found = {k: _optional(v) for k, v in inherited if k not in bound} | found
            hands_on = has_rest(parameters_of(base))
        return found

    def _steps(
        self, case: Case, dtype: str, constructor: Constructor | None, slots: Slots
    ) -> Iterator[Mapping[str, Any]]:
        host: Any = copy(self._torch)
        host.scope, host.losses = self.scope, self.losses
        if constructor:
            host.make_updater = partial(
                ClassUpdater, site=host.site, constructor=constructor, slots=slots
            )
        run = GraphRun(host, dtype)
        run.ops = self._ops
        return within(run.run(case, dtype), one_thread, lambda: fp32_precision(host.precision))


def refuse_instance(optimizer: object) -> None:
    if isinstance(optimizer, torch.optim.Optimizer):
        raise BackproofError(f"give the class {type(optimizer).__name__}, not an instance")


def _optional(parameter: Parameter) -> Parameter:
    return parameter.replace(default=None) if is_required(parameter) else parameter


def describe_optimizer(optimizer: Callable[..., Any], *, device: str = "cpu") -> str:
    """Say which rule and conventions a `torch.optim` class has, or how it differs from ours."""
    return describe(Backend(device), optimizer)
