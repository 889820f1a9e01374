"""Bugs in the linear recurrences. Most are in how a kernel cuts time into chunks."""

from copy import copy

import numpy as np

from backproof.backends.numpy.scan import Operands, Recurrence, ScanLayer
from backproof.faults.conditions import Kinds
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting
from backproof.ops import scan
from backproof.ops.declaration import Op
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import HALF

CHUNK, ROW_TILE = 64, 16
SCANS: Kinds[Op] = (scan.SelectiveScan, scan.GatedLinearAttention)


def layer_with(override: type[Recurrence]) -> type:
    class Layer(ScanLayer[Op]):
        recurrence = override

    return Layer


class ValueGradientUngated(Recurrence):
    def backward(self, dy: Array, dfinal: Array) -> Operands:
        ungated = copy(self)
        ungated.decay = np.ones_like(self.decay)
        return super().backward(dy, dfinal)._replace(v=Recurrence.backward(ungated, dy, dfinal).v)


class ZerosOvershoot(Recurrence):
    """Each tile of 16 outputs has a row of partial sums. With column tiles of 32, the zeros that
    end an even tile's row run on into the first 16 columns of the next."""

    def backward(self, dy: Array, dfinal: Array) -> Operands:
        d, (q, k, v, g, h0) = super().backward(dy, dfinal), self.given
        odd = (np.arange(len(q)) // ROW_TILE % 2 == 1)[:, None, None, None]
        for start in range(0, len(q), CHUNK):
            at = slice(start, start + CHUNK)
            within = Recurrence(self.fp, Operands(q[at], k[at], v[at], g[at], 0 * h0), False)
            within.forward()
            lost = within.backward((dy * odd)[at], 0 * h0).g
            d.g[at][:ROW_TILE] -= lost[:ROW_TILE]
        return d


class CarryCut(Recurrence):
    def step_back(self, t: int, dh: Array) -> Array:
        return np.zeros_like(dh)


class CarryNeedsInitialState(ScanLayer[Op]):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.recurrence = Recurrence if "h0" in inputs else CarryCut
        return super().forward(inputs, weights, training)


class CarryCutAtChunk(Recurrence):
    def step_back(self, t: int, dh: Array) -> Array:
        return super().step_back(t, dh) * (t == 0 or t % CHUNK > 0)


class FinalGradientDropped(Recurrence):
    def backward(self, dy: Array, dfinal: Array) -> Operands:
        return super().backward(dy, np.zeros_like(dfinal))


class PaddingDecays(Recurrence):
    def forward(self) -> tuple[Array, Array]:
        y, h = super().forward()
        return y, h * self.decay[-1] ** (-len(y) % ROW_TILE)


class SumsClamped(Recurrence):
    def forward(self) -> tuple[Array, Array]:
        chunks = np.split(self.given.g, range(CHUNK, len(self.given.g), CHUNK))
        clamped = [g + np.diff(np.maximum(-80 - g.cumsum(0), 0), axis=0, prepend=0) for g in chunks]
        self.given = self.given._replace(g=self.fp.load(np.concatenate(clamped)))
        return super().forward()


class HalfCarry(Recurrence):
    def step_back(self, t: int, dh: Array) -> Array:
        return self.fp.round(super().step_back(t, dh))


FAULTS = (
    Fault(
        id="scan-value-gradient-omits-gate",
        explanation="The value's gradient is computed as if the state never decayed.",
        hint="Each later output reaches a value through the product of the gates between them.",
        source="https://github.com/fla-org/flash-linear-attention/pull/6",
        **injecting(layer_with(ValueGradientUngated), scan.GatedLinearAttention, backward=True),
    ),
    Fault(
        id="scan-decay-gradient-overwritten",
        explanation="Zeros that should end one tile's partial sums of the decay's gradient land "
        "on the next tile's.",
        hint="Start the zeros where the loop's pointer really is. With column tiles larger than "
        "row tiles, it has passed the diagonal.",
        source="https://github.com/state-spaces/mamba/pull/537",
        **injecting(
            layer_with(ZerosOvershoot), scan.SelectiveScan, lambda op: bool(op.heads), backward=True
        ),
    ),
    Fault(
        id="scan-no-carry-without-initial-state",
        explanation="Unless an initial state is given, no gradient travels back through the state.",
        hint="The state needs its gradient even if it starts from a constant.",
        source="https://github.com/pytorch/pytorch/issues/184528",
        **injecting(CarryNeedsInitialState, SCANS, backward=True),
    ),
    Fault(
        id="scan-gradient-stops-at-chunk",
        explanation="The state's gradient is not handed from a chunk of 64 to the one before it.",
        hint="Walk the chunks backwards, and start each from the gradient that the next one left.",
        **injecting(layer_with(CarryCutAtChunk), SCANS, backward=True),
    ),
    Fault(
        id="scan-final-state-gradient-dropped",
        explanation="The backward pass ignores the gradient of the scan's final state.",
        hint="Start the state's gradient from that of h_n, not from zero.",
        **injecting(layer_with(FinalGradientDropped), SCANS, backward=True),
    ),
    Fault(
        id="scan-final-state-decays-in-padding",
        explanation="The final state goes on decaying to the end of a chunk of 16, at the last "
        "time step's rate.",
        hint="Past the last time step, set the log-decay to 0. A clamped load repeats the last.",
        **injecting(layer_with(PaddingDecays), SCANS),
    ),
    Fault(
        id="scan-cumulative-decay-clamped",
        explanation="A chunk's sums of log-decays are clamped at -80, after which nothing decays.",
        hint="Instead of exp(G[t]) * exp(-G[s]), take exp(G[t] - G[s]) for s <= t only, "
        "which cannot overflow.",
        **injecting(layer_with(SumsClamped), SCANS),
    ),
)
LARGE_FAULTS = (
    Fault(
        id="scan-state-gradient-in-16-bits",
        explanation="The state's gradient is rounded to 16 bits at each time step, and stalls.",
        hint="Carry the state's gradient in float32, and round only what is stored.",
        source="https://github.com/fla-org/flash-linear-attention/pull/37",
        **injecting(layer_with(HalfCarry), SCANS, backward=True),
        dtypes=HALF,
    ),
)
