"""Muon's and Adafactor's arguments and slots in `torch.optim`."""

from typing import Any

import torch

from backproof.backends.torch.updater import TorchUpdater
from backproof.ops import matrix_optimizers as ops
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Tensors


class DecoupledOnly(TorchUpdater):
    def decay_arguments(self) -> dict[str, Any]:
        if self.rule.l2:
            raise Unsupported("PyTorch's Muon and Adafactor take no L2 term")
        return {"weight_decay": self.rule.weight_decay}


class Muon(DecoupledOnly):
    rule: ops.Muon
    kind = torch.optim.Muon
    slots = {"m": "momentum_buffer"}

    def switch(self) -> dict[str, bool]:
        if self.implementation != "single":
            raise Unsupported("PyTorch's Muon is neither foreach nor fused")
        return {}

    def arguments(self) -> dict[str, Any]:
        rule, scales = self.rule, {"tall": "original", "rms": "match_rms_adamw"}
        if self.dtypes != {torch.bfloat16}:
            raise Unsupported("PyTorch's Muon orthogonalises in bfloat16, whatever the dtype")
        if rule.momentum_form != "average" or rule.epsilon_placement != "floor":
            raise Unsupported("PyTorch's Muon keeps a plain average, and epsilon is a floor")
        if rule.shape_scale not in scales:
            raise Unsupported("PyTorch's Muon scales by rows over columns, or to AdamW's RMS")
        return {
            "momentum": rule.momentum,
            "nesterov": rule.nesterov,
            "eps": rule.epsilon,
            "ns_steps": rule.ns_steps,
            "ns_coefficients": (rule.ns_a, rule.ns_b, rule.ns_c),
            "adjust_lr_fn": scales[rule.shape_scale],
        }

    def counters(self) -> dict[str, torch.Tensor]:
        return {}


class Adafactor(DecoupledOnly):
    rule: ops.Adafactor
    kind = torch.optim.Adafactor
    slots = {"row": "row_var", "column": "col_var", "v": "variance"}

    def arguments(self) -> dict[str, Any]:
        rule = self.rule
        if rule.epsilon_placement != "floor":
            raise Unsupported("PyTorch's Adafactor has epsilon as a floor")
        if not rule.relative_step or rule.weight_scale == "off":
            raise Unsupported("PyTorch's Adafactor always takes a relative, scaled step")
        if rule.weight_scale == "decayed" and rule.weight_decay:
            raise Unsupported("PyTorch's Adafactor measures a weight before it decays")
        if rule.clip_threshold < 1:
            raise Unsupported("PyTorch's Adafactor refuses a clipping threshold below 1")
        for p in self.parameters.values():
            last = (p.ndim - 2, p.ndim - 1) if p.ndim > 1 else None
            if p.numel() and rule.factored(tuple(p.shape)) != last:
                raise Unsupported("PyTorch's Adafactor always factors the last two axes")
        return {
            "beta2_decay": -rule.decay_exponent,
            "eps": (rule.epsilon, rule.min_scale),
            "d": rule.clip_threshold,
        }

    def blank(self, slot: str, parameter: torch.Tensor) -> torch.Tensor:
        """PyTorch keeps the axis that it has averaged over."""
        zeros = super().blank(slot, parameter)
        return zeros if slot == "v" else zeros.sum(-1 if slot == "row" else -2, keepdim=True)

    def read(self, name: str) -> Tensors:
        parts = super().read(name)
        shapes = self.rule.slot_shapes(parts["weight"].shape)
        return {k: v.reshape(shapes.get(k, v.shape)) for k, v in parts.items()}
