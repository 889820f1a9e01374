"""What all optimizers share: the loss scale, clipping, decay, step counts and masters."""

from types import SimpleNamespace

import torch

from backproof.backends.torch.tensors import at_least_float32, to_array, to_tensor
from backproof.interface.updater import Updater
from backproof.model.options import rule_of
from backproof.tensors.arrays import SparseRows, dense

from ..slips import Scope
from .rules import RULES


def tensor(array):
    return to_tensor(array.copy(), torch.device("cpu"))


def widened(x):
    return x.to(at_least_float32(x.dtype))


def total_norm(gradients):
    return torch.stack([g.norm() for g in gradients]).norm()


def clip(s):
    rule = s.rule
    if rule.clip_value:
        s.clamped = s.unscaled.clamp(-rule.clip_value, rule.clip_value)
        return s.clamped
    if not rule.clip_norm:
        return s.unscaled
    s.together = s.gradients if rule.clip_scope == "global" else [s.unscaled]
    s.norm = total_norm(s.together)
    s.quotient = rule.clip_norm / (s.norm + 1e-6 * rule.clip_guard)
    s.factor = s.quotient.clamp(max=1)
    return s.unscaled * s.factor


class FormulaUpdater(Updater):
    def __init__(self, optimizer, state, slips):
        super().__init__(optimizer, state)
        self.rule, self.slips = rule_of(optimizer), slips
        self.held = {name: self.load(parts) for name, parts in state.items()}
        self.counts = dict.fromkeys(state, self.rule.initial_step)
        self.scale, self.streak = self.rule.loss_scale or 1, 0

    def load(self, parts):
        held = {part: tensor(value) for part, value in parts.items()}
        w = held.get("master", held["weight"])
        s = Scope(self.slips, rule=self.rule, start=getattr(self.rule, "initial_accumulator", 0))
        shapes = self.rule.slot_shapes(tuple(w.shape))
        return {slot: w.new_full(shape, s.start) for slot, shape in shapes.items()} | held

    def step(self, gradients, learning_rate):
        rule = self.rule
        unscaled = {
            name: widened(tensor(dense(g))) * rule.rescale / self.scale
            for name, g in gradients.items()
        }
        overflow = bool(rule.loss_scale) and not all(g.isfinite().all() for g in unscaled.values())
        s = Scope(self.slips, counted=not overflow)
        for name in (gradients if rule.counts_by_weight else self.held) if s.counted else ():
            self.counts[name] += 1
        for name in () if overflow else gradients:
            self.update(name, gradients[name], unscaled, learning_rate)
        self.streak = 0 if overflow else self.streak + 1
        if overflow:
            self.scale /= 2
        elif rule.loss_scale and self.streak == rule.growth_interval:
            self.scale, self.streak = self.scale * 2, 0
        return {k: {part: to_array(x) for part, x in held.items()} for k, held in self.held.items()}

    def update(self, name, given, unscaled, lr):
        rule, held = self.rule, self.held[name]
        old = {part: widened(value) for part, value in held.items()}
        s = Scope(
            self.slips,
            rule=rule,
            lr=lr,
            t=self.counts[name],
            place=list(unscaled).index(name),
            old=SimpleNamespace(**old),
            w=old.get("master", old["weight"]),
            gradients=list(unscaled.values()),
            unscaled=unscaled[name],
        )
        s.clipped = clip(s)
        s.g = s.clipped + rule.l2 * s.w
        s.decayed = s.w - lr * rule.weight_decay * s.w
        RULES[self.optimizer.kind](s)
        s.w_new = s.decayed - s.update
        for part, value in held.items():
            new = getattr(s, "w_new" if part in ("weight", "master") else part).to(value.dtype)
            if getattr(rule, "lazy", False) and isinstance(given, SparseRows):
                rows = tensor(given.rows).long()
                new = value.index_copy(0, rows, new[rows])
            held[part] = new
