"""Bugs in backpropagation through time. The outputs are right."""

import numpy as np

from backproof.backends.numpy.cells import ALL, Cell, LSTMCell, Memo, State
from backproof.backends.numpy.recurrent import Recurrent
from backproof.backends.numpy.sweep import Sweep
from backproof.faults.fault import Fault
from backproof.faults.injection import Mechanism, injecting
from backproof.ops import recurrent
from backproof.tensors.arrays import Array, Tensors


class WatchedCarry(Sweep):
    """Knows for which samples `dstate` comes from a later time step, and not from `h_n`."""

    def backward(self, dy: Array, dstate: State) -> tuple[Array, State]:
        self.begun = np.zeros_like(self.valid[0])
        return super().backward(dy, dstate)

    def carrying(self, t: int) -> Array:
        carrying: Array = self.begun & self.valid[t]
        self.begun |= self.valid[t]
        return carrying


class AccumulatedCarry(WatchedCarry):
    def step_back(self, t: int, dy: Array, dstate: State) -> tuple[Array, State]:
        dx, (dh, *others) = super().step_back(t, dy, dstate)
        return dx, (dh + dstate[0] * self.carrying(t), *others)


class OverwrittenCarry(WatchedCarry):
    def step_back(self, t: int, dy: Array, dstate: State) -> tuple[Array, State]:
        return super().step_back(t, dy, (np.where(self.carrying(t), 0, dstate[0]), *dstate[1:]))


class ForwardOrder(Sweep):
    def backward(self, dy: Array, dstate: State) -> tuple[Array, State]:
        self.times.reverse()
        return super().backward(dy, dstate)


class Truncated(Sweep):
    def step_back(self, t: int, dy: Array, dstate: State) -> tuple[Array, State]:
        dx, dprev = super().step_back(t, dy, dstate)
        return dx, tuple(np.where(self.valid[t], 0, d) for d in dprev)


class InitialStateForgotten(Sweep):
    def step_back(self, t: int, dy: Array, dstate: State) -> tuple[Array, State]:
        # Padding comes before a real step only in a reverse sweep.
        if place := self.times.index(t):
            x, h_prev, *others = self.memos[t]
            self.memos[t] = (x, h_prev * self.valid[self.times[place - 1]], *others)
        return super().step_back(t, dy, dstate)


class NeverCleared(Recurrent):
    sums: Tensors = {}

    def backward(self, upstream: Tensors) -> Tensors:
        grads = super().backward(upstream)
        weights = (name for name in grads if name.startswith(self.weight_names()))
        self.sums = {name: self.fp.round(self.sums.get(name, 0) + grads[name]) for name in weights}
        return grads | self.sums


class UpstreamTimeMajor(Recurrent):
    def backward(self, upstream: Tensors) -> Tensors:
        if "y" in upstream:
            if upstream["y"].shape[:2] != self.valid.shape:
                raise ValueError("dy is read as [time, batch], and those sizes differ")
            upstream = upstream | {"y": upstream["y"].swapaxes(0, 1)}
        return super().backward(upstream)


def _batch_major_sequence(op: recurrent.Recurrent) -> bool:
    return op.return_sequences and not op.time_major


def _upstream_dropped(kind: type[recurrent.Recurrent], output: str) -> Mechanism:
    class Dropped(Recurrent):
        def backward(self, upstream: Tensors) -> Tensors:
            return super().backward({name: d for name, d in upstream.items() if name != output})

    return injecting(Dropped, kind, backward=True)


class UngatedCellCarry(LSTMCell):
    def backward(self, memo: Memo, dstate: State) -> tuple[Array, State]:
        dx, (dh_prev, _) = super().backward(memo, dstate)
        (*_, o, c, squashed), (dh, dc) = memo, dstate
        return dx, (dh_prev, self.fp.round(dc + dh * o * self.f.slope(c, squashed)))


class OverwrittenSums(Cell):
    def accumulate(self, name: str, term: Array, gates: slice = ALL) -> None:
        self.grads[name][..., gates] = term


FAULTS = (
    Fault(
        id="rnn-dh-carry-accumulated",
        explanation="The gradient that travels back through h is a running total, so what later "
        "time steps have already consumed is counted again.",
        hint="Assign the carry at each step: dh = dz @ U.T, not dh += dz @ U.T.",
        source="nnstreamer/nntrainer@bae6042f7a222c233852aaf755d1641903ec95ca",
        **injecting(AccumulatedCarry, recurrent.Recurrent, backward=True),
    ),
    Fault(
        id="rnn-weight-grads-not-cleared",
        explanation="The weight gradients include those of every earlier call of the layer.",
        hint="Zero the weight-gradient buffers before each backward pass.",
        source="nnstreamer/nntrainer@bae6042f7a222c233852aaf755d1641903ec95ca",
        **injecting(NeverCleared, recurrent.Recurrent, backward=True),
    ),
    Fault(
        id="lstm-upstream-grad-overwrites-carry",
        explanation="Each step's dy replaces the gradient that the next step sent back through h, "
        "so only the cell state carries a gradient through time.",
        hint="h feeds both the output and the next step: dh = dy[t] + carry.",
        source="nnstreamer/nntrainer@59223093b78c1e0c3bf8e564e9bc7b05a6cffb1a",
        **injecting(OverwrittenCarry, recurrent.LSTM, backward=True),
    ),
    Fault(
        id="lstm-batch-first-backward-not-transposed",
        explanation="The backward pass takes a batch-major dy for a time-major one. It raises, "
        "unless there are as many samples as time steps.",
        hint="Give dy the same transposition that x gets in the forward pass.",
        source="https://github.com/pytorch/pytorch/pull/95137",
        **injecting(UpstreamTimeMajor, recurrent.Recurrent, _batch_major_sequence, backward=True),
    ),
    Fault(
        id="bptt-steps-in-forward-order",
        explanation="The backward pass visits the time steps in the order of the forward pass, "
        "so gradients flow from early steps to late ones.",
        hint="Start the backward loop at the step that the forward pass did last.",
        source="https://github.com/elixir-nx/axon/pull/646",
        **injecting(ForwardOrder, recurrent.Recurrent, backward=True),
    ),
    Fault(
        id="bptt-truncated-to-one-step",
        explanation="No gradient passes from a time step to the state that it started from.",
        hint="Look for a detach, a copy or an in-place write of the state inside the time loop.",
        source="https://github.com/FluxML/Flux.jl/issues/1209",
        **injecting(Truncated, recurrent.Recurrent, backward=True),
    ),
    Fault(
        id="lstm-final-cell-grad-dropped",
        explanation="The upstream gradient of the final cell state has no effect.",
        hint="Start the backward loop's dc from the gradient of c_n, as dh starts from h_n's.",
        source="https://github.com/deeplearning4j/deeplearning4j/issues/8838",
        **_upstream_dropped(recurrent.LSTM, "c_n"),
    ),
    Fault(
        id="rnn-bidirectional-backward-forgets-initial-state",
        explanation="The reverse half of a bidirectional layer starts a padded sample from its "
        "initial state, but the backward pass takes zeros as that step's previous h.",
        hint="Read the previous h from the saved states, not from the outputs, which are zero in "
        "the padding.",
        source="paddlepaddle 3.3.1, reproduced",
        **injecting(
            InitialStateForgotten,
            recurrent.Recurrent,
            lambda op: op.direction == "bidirectional",
            given=["lengths", "h0"],
            backward=True,
        ),
    ),
    Fault(
        id="rnn-final-state-grad-dropped",
        explanation="The upstream gradient of the final h has no effect.",
        hint="Start the backward loop's dh from the gradient of h_n, not from zeros.",
        **_upstream_dropped(recurrent.Recurrent, "h_n"),
    ),
    Fault(
        id="lstm-cell-carry-skips-forget-gate",
        explanation="The cell state's gradient goes back a step without passing the forget gate.",
        hint="c = f * c_prev + i * g, so the step before gets dc * f.",
        **injecting(UngatedCellCarry, recurrent.LSTM, backward=True),
    ),
    Fault(
        id="rnn-weight-grads-overwritten",
        explanation="The weight gradients are those of one time step, the last that the backward "
        "loop visits.",
        hint="Every time step uses the same weights, so add each step's share: dW += x.T @ dz.",
        **injecting(OverwrittenSums, recurrent.Recurrent, backward=True),
    ),
)
