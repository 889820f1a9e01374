"""Drive a user's `torch.optim` class, of whose state we know only what probing has shown."""

from copy import deepcopy
from typing import Any

import torch
from msgspec.structs import asdict

from backproof.backends.torch.sites import Site
from backproof.backends.torch.updater import TorchUpdater
from backproof.bases.backend import Slots, own_name, warm_up
from backproof.bases.constructor import FIRST_RATE, Constructor
from backproof.model.spec import Optimizer
from backproof.tensors.arrays import Tensors


class UserUpdater(TorchUpdater):
    """It gets no argument but those of `arguments`."""

    kind: Any
    slots = {}
    counts_each_weight = False

    def switch(self) -> dict[str, bool]:
        return {}

    def decay_arguments(self) -> dict[str, Any]:
        return {}

    def reload(self) -> None:
        """Go on with a new optimizer, which knows only what the old one's state dict holds."""
        checkpoint = deepcopy(self.engine.state_dict())
        with self.scalar_precision():
            self.engine = self.kind(self.groups(), **self.arguments())
            self.engine.load_state_dict(checkpoint)


class ClassUpdater(UserUpdater):
    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        site: Site,
        constructor: Constructor,
        slots: Slots,
    ) -> None:
        self.constructor, self.kind, self.found = constructor, constructor.function, slots
        super().__init__(optimizer, state, site, "single")

    def arguments(self) -> dict[str, Any]:
        rate = {self.constructor.rate: FIRST_RATE} if self.constructor.rate else {}
        return rate | self.constructor.arguments(asdict(self.rule))

    def resume(self) -> None:
        if not (count := warm_up(self.rule, self.state)):
            return
        weights = {name: value.detach().clone() for name, value in self.parameters.items()}
        for group in self.engine.param_groups:
            group["lr"] = 0.0
        for _ in range(count):
            for parameter in self.parameters.values():
                parameter.grad = torch.ones_like(parameter)
            self.engine.step()
        for name, parameter in self.parameters.items():
            parameter.detach().copy_(weights[name])
            for slot, held in self._slots(name).items():
                held.copy_(self.site.put(self.state[name][slot], name).reshape(held.shape))
        self.reload()

    def read(self, name: str) -> Tensors:
        shapes = self.rule.slot_shapes(tuple(self.parameters[name].shape))
        slots = {k: v.reshape(shapes.get(k, v.shape)) for k, v in self._slots(name).items()}
        return super().read(name) | {slot: self.site.get(value) for slot, value in slots.items()}

    def _slots(self, name: str) -> dict[str, torch.Tensor]:
        parameter = self.parameters[name]
        own = {
            own_name(key): value
            for key, value in self.engine.state.get(parameter, {}).items()
            if type(value) is torch.Tensor and value.dtype in _READABLE and not value.is_sparse
        }
        if self.found is None:
            return own
        slots = self.rule.slot_shapes(tuple(parameter.shape))
        return {k: own[v] for k, v in self.found.items() if k in slots and v in own}


_READABLE = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
