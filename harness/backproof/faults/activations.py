"""Bugs in activations, the softmax and gated linear units."""

from typing import Any

import numpy as np

from backproof.backends.numpy.activations import GLU, Activated, Activation, Softmax
from backproof.backends.numpy.dense import rows
from backproof.faults.conditions import Kinds, When
from backproof.faults.fault import Fault
from backproof.faults.injection import Mechanism, fixing, injecting, misreading
from backproof.ops import activations as ops
from backproof.ops.convolution import RowConv, Window
from backproof.ops.dense import Dense
from backproof.tensors.arrays import Array, Tensors

ACTIVATED: Kinds[Any] = (ops.Activate, ops.GLU, Dense, Window, RowConv)
WIDE = ("float64", "float32")
"""The two GELUs differ by less than 16-bit kernels err."""


def _option(op: object) -> str:
    return "function" if isinstance(op, ops.Activate | ops.GLU) else "activation"


def _applying(name: str) -> When[Any]:
    return lambda op: getattr(op, _option(op)) == name


def _confusing(asked: str, used: str) -> Mechanism:
    return misreading(ACTIVATED, _applying(asked), lambda op: {_option(op): used})


class NeverFlat(Activated[Any]):
    def function(self, name: str) -> Activation:
        return super().function(name)._replace(slope=lambda z, y: np.full_like(z, 1 / 6))


class SigmoidHeldConstant(Activated[Any]):
    def function(self, name: str) -> Activation:
        return super().function(name)._replace(slope=lambda z, y: self.fp.sigmoid(z))


class PlainSoftplus(Activated[Any]):
    def function(self, name: str) -> Activation:
        return super().function(name)._replace(value=lambda z: self.fp.log(1 + self.fp.exp(z)))


class Unshifted(Softmax):
    def shifted(self, x: Array) -> Array:
        return x


class LogOfSoftmax(Softmax):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return {"y": self.fp.log(self.fp.exp(super().forward(inputs, weights, training)["y"]))}


class FirstRowOnly(GLU):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        y = super().forward(inputs, weights, training)["y"]
        stored = np.zeros_like(rows(y))
        stored[:1] = rows(y)[-1:]
        return {"y": stored.reshape(y.shape)}


FAULTS = (
    Fault(
        id="hard-sigmoid-slope-never-zero",
        explanation="The hard sigmoid keeps its slope of 1/6 where its output is flat.",
        hint="Pass a gradient only where the argument lies between -3 and 3.",
        source="https://github.com/tenstorrent/tt-metal/issues/6534",
        **injecting(NeverFlat, ACTIVATED, _applying("hard_sigmoid"), backward=True),
    ),
    Fault(
        id="gelu-approximated-by-tanh",
        explanation="The exact GELU is computed by its tanh form, which is up to 5e-4 off.",
        hint="Use erf for gelu. In JAX, pass approximate=False.",
        source="The default of jax.nn.gelu",
        **_confusing("gelu", "gelu_tanh"),
        dtypes=WIDE,
    ),
    Fault(
        id="gelu-tanh-computed-exactly",
        explanation="The tanh form of GELU is computed with erf, which is up to 5e-4 off.",
        hint='Use the tanh formula for gelu_tanh. In PyTorch, pass approximate="tanh".',
        source="The default of torch.nn.GELU",
        **_confusing("gelu_tanh", "gelu"),
        dtypes=WIDE,
    ),
    Fault(
        id="silu-slope-is-sigmoid",
        explanation="SiLU's backward pass treats its sigmoid as a constant.",
        hint="With s = sigmoid(z), the slope is s + z * s * (1 - s).",
        **injecting(SigmoidHeldConstant, ACTIVATED, _applying("silu"), backward=True),
    ),
    Fault(
        id="softplus-overflows",
        explanation="Softplus takes the exp of a large argument, which overflows.",
        hint="Compute max(z, 0) + log1p(exp(-abs(z))).",
        **injecting(PlainSoftplus, ACTIVATED, _applying("softplus")),
    ),
    Fault(
        id="softmax-not-shifted",
        explanation="The softmax takes the exp of the scores as they are, which overflows.",
        hint="Subtract each row's own maximum before the exp.",
        **injecting(Unshifted, ops.Softmax),
    ),
    Fault(
        id="log-softmax-underflows",
        explanation="The log-softmax is the log of a softmax, so minus infinity where that is 0.",
        hint="Compute z - log(sum(exp(z))), with z the scores less their maximum.",
        **injecting(LogOfSoftmax, ops.Softmax, lambda op: op.log),
    ),
    Fault(
        id="softmax-axis-ignored",
        explanation="The softmax always runs along the last axis.",
        hint="Take the maximum and both passes' sums along the axis that the option names.",
        **fixing(ops.Softmax, "axis", -1),
    ),
    Fault(
        id="glu-rows-stored-in-first",
        explanation="Every row of a gated unit's output is stored in the first row.",
        hint="Advance the output's pointer by the row, as the inputs' pointers are.",
        source="https://github.com/ByteDance-Seed/Triton-distributed/pull/185",
        **injecting(FirstRowOnly, ops.GLU),
    ),
    Fault(
        id="glu-halves-swapped",
        explanation="The activation is applied to the wrong half of a packed input.",
        hint="Fused Llama kernels have the gate first. The glu of PyTorch and JAX has it last.",
        **misreading(
            ops.GLU,
            lambda op: op.packed,
            lambda op: {"packed": "gate_last" if op.packed == "gate_first" else "gate_first"},
        ),
    ),
)
