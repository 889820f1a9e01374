"""Optimizer bugs that depend on how parameters are stored: their strides and their dtypes."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.optimizers import SGD
from backproof.backends.numpy.updater import NumpyUpdater
from backproof.faults.conditions import both, uses
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting, overriding
from backproof.model.case import Case
from backproof.ops import optimizers
from backproof.tensors.arrays import Array, Gradient, Tensors, dense
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import role_of

VECTOR = 16


class OnlyTheTail(SGD):
    """Leaves a 16-bit velocity out, since the real kernel's is garbage outside the tail."""

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        return {
            name: {"weight": parts["weight"]} if self.arithmetic[name].dtype in HALF else parts
            for name, parts in super().step(gradients, learning_rate).items()
        }

    def update(self, parts: Tensors, g: Array, lr: float, fp: Arithmetic) -> Tensors:
        new = super().update(parts, g, lr, fp)
        if fp.dtype in HALF:
            blocks = g.size - g.size % VECTOR
            new["weight"].flat[:blocks] = parts["weight"].flat[:blocks]
        return new


class DecayInEveryGroup(NumpyUpdater[optimizers.Rule]):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        """The groups before this weight's decay it before its step, and the later ones after."""
        groups = list(dict.fromkeys(each.dtype for each in self.arithmetic.values()))
        before = groups.index(fp.dtype)
        factor: float = 1 - lr * self.rule.weight_decay
        w = super().apply(w * factor**before, g, slots, lr, fp)
        return w * factor ** (len(groups) - 1 - before)


class MastersDisabled(NumpyUpdater[optimizers.Rule]):
    def update(self, parts: Tensors, g: Array, lr: float, fp: Arithmetic) -> Tensors:
        mixed = any(each["weight"].dtype == np.float32 for each in self.state.values())
        if not mixed or "master" not in parts:
            return super().update(parts, g, lr, fp)
        new = super().update(parts | {"master": parts["weight"]}, g, lr, fp)
        return new | {"master": parts["master"]}


class CopyUpdated(NumpyUpdater[optimizers.Rule]):
    def update(self, parts: Tensors, g: Array, lr: float, fp: Arithmetic) -> Tensors:
        new = super().update(parts, g, lr, fp)
        if not np.isfortran(parts["weight"]):
            # An updated weight takes on its gradient's order, but the parameter keeps its own.
            return new | {"weight": np.ascontiguousarray(new["weight"])}
        return new | {"weight": parts["weight"]}


class MemoryOrder(NumpyUpdater[optimizers.Rule]):
    @cached_property
    def column_major(self) -> set[str]:
        """Read at the first step, while the weights are still the given arrays."""
        return {name for name, parts in self.state.items() if np.isfortran(parts["weight"])}

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        layouts = {
            name: (name in self.column_major, np.isfortran(dense(g)))
            for name, g in gradients.items()
        }
        crossed = {name: pair for name, pair in layouts.items() if pair[0] != pair[1]}
        paired = {k: _reread(dense(gradients[k]), pair[0]) for k, pair in crossed.items()}
        state = dict(super().step({**gradients, **paired}, learning_rate))
        # PyTorch allocates a velocity like the gradient, and other slots like the weight.
        for name, (_, gradient_column_major) in crossed.items():
            if "velocity" in (parts := state[name]):
                velocity = _reread(parts["velocity"], gradient_column_major)
                state[name] = parts | {"velocity": velocity}
        return state


def _reread(array: Array, column_major: bool) -> Array:
    """Lay the elements out in one order, and read that memory in the other."""
    if column_major:
        return array.ravel("C").reshape(array.shape, order="F")
    return array.ravel("F").reshape(array.shape, order="C")


def _transposed(case: Case, *roles: str) -> bool:
    return case.optimizer is not None and any(
        role_of(name) in roles and layout == "transposed" for name, layout in case.strides.items()
    )


def _mixed(case: Case) -> bool:
    return bool(case.float32)


FAULTS = (
    Fault(
        id="fused-sgd-simd-blocks-not-stored",
        explanation="SGD changes only the elements of a 16-bit weight that come after its last "
        "whole block of 16.",
        hint="Make the vector loop apply the step and store the weight, as the scalar tail does.",
        source="https://github.com/pytorch/pytorch/issues/191763",
        **injecting(OnlyTheTail, optimizers.SGD),
        dtypes=HALF,
    ),
    Fault(
        id="foreach-decay-once-per-dtype-group",
        explanation="When the weights have several dtypes, all of them decay once for each dtype.",
        hint="Within the loop over groups, decay only that group's weights.",
        source="https://github.com/huggingface/pytorch-image-models/pull/2750",
        applies=both(_mixed, uses(optimizers.Rule, lambda rule: rule.weight_decay)),
        backend=overriding(DecayInEveryGroup),
        dtypes=HALF,
    ),
    Fault(
        id="master-weights-disabled-by-fp32-group",
        explanation="When some weights are float32, the 16-bit ones are updated directly and their "
        "master copies stand still.",
        hint="Decide for each group whether it has masters, in a variable of its own.",
        source="https://github.com/PaddlePaddle/Paddle/pull/38991",
        applies=both(_mixed, lambda case: any(role_of(k) == "master" for k in case.initial)),
        backend=overriding(MastersDisabled),
        dtypes=HALF,
    ),
    Fault(
        id="adam-strided-param-update-wrong",
        explanation="A weight that is stored transposed never changes.",
        hint="If the kernel works on a contiguous copy, write that copy back through the strides.",
        source="https://github.com/pytorch/pytorch/issues/118115",
        applies=lambda case: _transposed(case, "weight"),
        backend=overriding(CopyUpdated),
    ),
    Fault(
        id="fused-optimizer-ignores-strides",
        explanation="A weight and its gradient are paired in memory order, so where their layouts "
        "differ, elements get each other's gradients.",
        hint="Give the gradient and the slots the weight's strides before a flat loop over them.",
        source="torch 2.13.0, fused=True, reproduced",
        applies=lambda case: _transposed(case, "weight", "grad"),
        backend=overriding(MemoryOrder),
    ),
)
