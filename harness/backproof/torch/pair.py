"""Run a `torch.optim` class, and its reference in float64, on the cases of `check_optimizer`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from backproof.backends.torch.sites import Site
from backproof.backends.torch.tensors import to_view
from backproof.functions.noise import Errors, Noise
from backproof.interface.walk import optimizer_steps, within
from backproof.model.case import Case
from backproof.ops.custom_optimizer import Custom
from backproof.tensors.arrays import Array, Gradient, Tensors
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import gradient_of
from backproof.torch.float64 import Float64, Noisy
from backproof.torch.function import Torch, in_float64
from backproof.torch.scripts import OPTIMIZER
from backproof.torch.updater import UserUpdater
from backproof.updates.framework import Yielded


class Strided(Site):
    """Keeps gaps on any device, and tells a noisy run which tensors are the inputs."""

    def __init__(self, device: torch.device, mode: Float64 | None = None) -> None:
        super().__init__(device)
        self.mode = mode

    def put(self, array: Array, name: str) -> torch.Tensor:
        tensor = to_view(array, self.device)
        if isinstance(self.mode, Noisy):
            self.mode.varying.add(tensor.untyped_storage())
        return tensor


class CustomUpdater(UserUpdater):
    rule: Custom
    count, rate = 0, None

    def __init__(self, case: Case, site: Site, kind: Any, options: dict[str, Any]) -> None:
        assert case.optimizer
        self.kind, self.options, self.overwritten = kind, options, list[str]()
        self.handed: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        super().__init__(case.optimizer, case.optimizer_state(), site, "single")

    def groups(self) -> list[Any]:
        return list(self.parameters.values())

    def arguments(self) -> dict[str, Any]:
        return dict(self.options)

    def schedule(self, group: dict[str, Any], learning_rate: float) -> dict[str, float]:
        """Until the rate changes, the optimizer keeps what it made of its arguments."""
        return {} if self.rate in (None, learning_rate) else {"lr": learning_rate}

    def gradient(self, name: str, given: Gradient) -> torch.Tensor:
        tensor = super().gradient(name, given)
        self.handed[name] = tensor, tensor.clone()
        return tensor

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        if self.count and self.count == self.rule.reload_after:
            self.reload()
        state = super().step(gradients, learning_rate)
        self.count, self.rate = self.count + 1, learning_rate
        changed = (gradient_of(k) for k, pair in self.handed.items() if not torch.equal(*pair))
        self.overwritten += [name for name in changed if name not in self.overwritten]
        return state


class Rounded(float):
    """A hyperparameter whose powers are those of a near number, as they are in float32 kernels."""

    error: Callable[[], float]
    """Drawn for each power, or it would cancel wherever an element's steps do."""

    def __pow__(self, exponent: Any, modulus: None = None) -> Any:
        return (float(self) * (1 + self.error())) ** exponent


def _rounded(value: Any, error: Callable[[], float]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_rounded(one, error) for one in value)
    if type(value) is not float or not 0 < value < 1:
        return value
    rounded = Rounded(value)
    rounded.error = error
    return rounded


class TorchPair:
    mutable, inexact, script = True, "", OPTIMIZER

    def __init__(
        self, optimizer: Any, reference: Any, options: dict[str, Any], device: Any
    ) -> None:
        self.optimizer, self.reference, self.options = optimizer, reference, options
        self.version, self.device = Torch.version, Torch(device).device
        self.overwritten, self.half_state = list[str](), False
        self.place = str(self.device)

    def run(self, case: Case, dtype: str) -> Yielded:
        updater = CustomUpdater(case, Strided(self.device), self.optimizer, self.options)
        self.overwritten = updater.overwritten
        yield from optimizer_steps(case, updater)
        states = (state for state in updater.engine.state.values() if isinstance(state, dict))
        held = {getattr(value, "dtype", None) for state in states for value in state.values()}
        self.half_state |= dtype not in HALF and bool(held & {torch.float16, torch.bfloat16})

    def run_with_casts(self, case: Case) -> Yielded:
        site = Strided(torch.device("cpu"))
        # A reference that mixes dtypes may run only without its casts.
        with suppress(Exception):
            yield from optimizer_steps(
                case, CustomUpdater(case, site, self.reference, self.options)
            )

    def run_reference(self, case: Case, noise: Noise | None) -> Yielded:
        mode = Noisy(Errors(noise, np, set()), []) if noise else Float64()
        with in_float64(mode):
            site = Strided(torch.device("cpu"), mode)
            updater = CustomUpdater(case, site, self.reference, self.options)
        for group in updater.engine.param_groups:
            # One kernel for many tensors or many ops would hide them from the noise.
            group |= {switch: False for switch in ("foreach", "fused") if group.get(switch)}
            if noise and noise.constants:
                error = partial(
                    np.random.default_rng(noise.salt).uniform, -noise.constants, noise.constants
                )
                group |= {k: _rounded(v, error) for k, v in group.items() if k != "params"}
        return within(optimizer_steps(case, updater), partial(in_float64, mode))
