"""Drive a `torch.optim` optimizer as a training loop does: unscale, clip, step."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import torch

from backproof.backends.torch.sites import Site
from backproof.backends.torch.tensors import to_tensor
from backproof.interface.updater import Updater
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.ops.optimizers import Rule
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Gradient, SparseRows, Tensors

Implementation: TypeAlias = Literal["single", "foreach", "fused"]


class TorchUpdater(Updater):
    """Where a weight has a master, that is the parameter and the weight is a cast of it."""

    rule: Rule
    kind: type[torch.optim.Optimizer]
    slots: Mapping[str, str]
    """PyTorch's name for each slot."""
    has_fused = False
    has_sparse = False
    counts_each_weight = True

    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        site: Site,
        implementation: Implementation,
    ) -> None:
        super().__init__(optimizer, state)
        self.rule = rule_of(optimizer)
        self.site, self.device = site, site.device
        self.implementation = implementation
        if self.rule.clip_norm and not self.rule.clip_guard:
            raise Unsupported("PyTorch's clip_grad_norm_ adds 1e-6 to the norm")
        switch = self.switch()

        self.parameters = {
            name: torch.nn.Parameter(site.put(parts.get("master", parts["weight"]), name))
            for name, parts in state.items()
        }
        self.dtypes = {parameter.dtype for parameter in self.parameters.values()}
        with self.scalar_precision():
            self.engine = self.kind(
                self.groups(), **self.arguments(), **self.decay_arguments(), **switch
            )
            self.resume()
        self.scaler = self.make_scaler()

    def switch(self) -> dict[str, bool]:
        """The argument that selects the implementation."""
        if self.implementation != "fused":
            return {"foreach": self.implementation == "foreach"}
        if not self.has_fused:
            raise Unsupported("PyTorch fuses only SGD, Adam and Adagrad")
        return {"fused": True}

    def groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters.values())}]

    def arguments(self) -> dict[str, Any]:
        """The rule's own arguments to `kind`."""
        raise NotImplementedError

    def decay_arguments(self) -> dict[str, Any]:
        if self.rule.weight_decay:
            raise Unsupported("PyTorch decouples weight decay only in Adam and NAdam")
        return {"weight_decay": self.rule.l2}

    def blank(self, slot: str, parameter: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(parameter)

    def schedule(self, group: dict[str, Any], learning_rate: float) -> dict[str, float]:
        """The settings of a group that change from step to step."""
        return {"lr": learning_rate}

    def counters(self) -> dict[str, torch.Tensor]:
        """The scalars in a parameter's state after `initial_step` updates."""
        return {"step": torch.tensor(float(self.rule.initial_step))}

    def resume(self) -> None:
        """Load the given slots as a checkpoint. Without any, PyTorch makes its own state."""
        given = any(self.slots.keys() & parts.keys() for parts in self.state.values())
        if not given and not self.rule.initial_step:
            return
        checkpoint = self.engine.state_dict()
        for index, (name, parameter) in enumerate(self.parameters.items()):
            slots = self.rule.slot_shapes(tuple(parameter.shape))
            saved = {self.slots[slot]: self.blank(slot, parameter) for slot in slots}
            saved |= checkpoint["state"].get(index, {}) | self.counters()
            for slot in self.slots.keys() & self.state[name].keys():
                value = self.state[name][slot].reshape(saved[self.slots[slot]].shape)
                saved[self.slots[slot]] = self.site.put(value, name)
            checkpoint["state"][index] = saved
        self.engine.load_state_dict(checkpoint)

    def make_scaler(self) -> torch.amp.GradScaler:
        """`rescale` undoes a loss scale too, one that never grows."""
        dynamic = self.rule.loss_scale
        scale = (dynamic or 1) / self.rule.rescale
        enabled = bool(dynamic) or scale != 1
        if torch.float64 in self.dtypes and math.frexp(scale)[0] != 0.5:
            raise Unsupported("PyTorch's GradScaler holds its scale in float32")
        # A fused optimizer unscales in its kernel, unless clipping has to come in between.
        in_kernel = self.implementation == "fused" and not self.clips
        if enabled and torch.float16 in self.dtypes and not in_kernel:
            raise Unsupported("PyTorch's GradScaler refuses to unscale float16 gradients")
        interval = self.rule.growth_interval if dynamic else 2**31 - 1
        scaler = torch.amp.GradScaler(
            self.device.type, scale, growth_interval=interval, enabled=enabled
        )
        scaler.scale(torch.ones((), device=self.device))  # The first loss sets up its state.
        return scaler

    @property
    def clips(self) -> bool:
        return bool(self.rule.clip_value or self.rule.clip_norm)

    @property
    def takes_sparse(self) -> bool:
        """Clipping, weight decay and the fused kernels all refuse a sparse gradient."""
        decays = self.rule.l2 or self.rule.weight_decay
        return self.has_sparse and not (self.clips or decays or self.implementation == "fused")

    def gradient(self, name: str, given: Gradient) -> torch.Tensor:
        dtype = self.parameters[name].dtype
        if not isinstance(given, SparseRows):
            return self.site.put(given, name).to(dtype)
        rows, values = to_tensor(given.rows, self.device), to_tensor(given.values, self.device)
        sparse = torch.sparse_coo_tensor(
            rows[None], values.to(dtype), given.shape, check_invariants=True
        )
        return sparse if self.takes_sparse else sparse.to_dense()

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        shared_count = getattr(self.rule, "step_count", None) == "optimizer"
        if shared_count and self.counts_each_weight and len(gradients) < len(self.parameters):
            raise Unsupported("PyTorch counts each weight's steps")
        for name, parameter in self.parameters.items():
            parameter.grad = self.gradient(name, gradients[name]) if name in gradients else None
        if self.clips:
            self.scaler.unscale_(self.engine)
            self.clip()
        for group in self.engine.param_groups:
            group.update(self.schedule(group, learning_rate))
        with self.scalar_precision():
            self.scaler.step(self.engine)
        self.scaler.update()
        return {name: self.read(name) for name in self.parameters}

    def clip(self) -> None:
        parameters, foreach = list(self.parameters.values()), self.implementation != "single"
        if limit := self.rule.clip_value:
            torch.nn.utils.clip_grad_value_(parameters, limit, foreach=foreach)
            return
        for group in [parameters] if self.rule.clip_scope == "global" else parameters:
            torch.nn.utils.clip_grad_norm_(group, self.rule.clip_norm, foreach=foreach)

    def read(self, name: str) -> Tensors:
        parameter, given = self.parameters[name], self.state[name]
        held = self.engine.state[parameter]
        parts = {slot: held[theirs] for slot, theirs in self.slots.items() if theirs in held}
        parts["weight"] = parameter.to(getattr(torch, given["weight"].dtype.name))
        if "master" in given:
            parts["master"] = parameter
        # SGD's velocity is sparse if the gradients are.
        return {
            part: self.site.get(value.to_dense() if value.is_sparse else value)
            for part, value in parts.items()
        }

    @contextmanager
    def scalar_precision(self) -> Iterator[None]:
        """Optimizers keep scalars such as NAdam's momentum product in the default dtype."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64 if torch.float64 in self.dtypes else torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(before)
