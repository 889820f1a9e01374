"""Bugs in what a recurrent layer feeds its cell: which sample, which time step, which state."""

import numpy as np

from backproof.backends.numpy.cells import State
from backproof.backends.numpy.recurrent import Recurrent
from backproof.backends.numpy.sweep import Sweep
from backproof.faults.conditions import When, always, both, uses
from backproof.faults.fault import Fault
from backproof.faults.fitting import fitted
from backproof.faults.injection import Mechanism, injecting, misreading, overriding
from backproof.ops import recurrent
from backproof.tensors.arrays import Array, Tensors


class FirstSample(Sweep):
    def step(self, t: int, x: Array, state: State) -> State:
        return super().step(t, np.broadcast_to(x[0], x.shape), state)


class StateNotCarried(Sweep):
    def forward(self, x: Array, state: State) -> tuple[Array, State]:
        self.initial = state
        self.dinitial = tuple(np.zeros_like(part) for part in state)
        return super().forward(x, state)

    def step(self, t: int, x: Array, state: State) -> State:
        pairs = zip(super().step(t, x, self.initial), state, strict=True)
        return tuple(np.where(self.valid[t], new, old) for new, old in pairs)

    def backward(self, dy: Array, dstate: State) -> tuple[Array, State]:
        dx, _ = super().backward(dy, dstate)
        return dx, self.dinitial

    def step_back(self, t: int, dy: Array, dstate: State) -> tuple[Array, State]:
        dx, dprev = super().step_back(t, dy, dstate)
        for total, term in zip(self.dinitial, dprev, strict=True):
            total += term * self.valid[t]
        return dx, tuple(np.where(self.valid[t], 0, d) for d in dprev)


class MaskNotReversed(Sweep):
    def forward(self, x: Array, state: State) -> tuple[Array, State]:
        self.valid = self.valid[self.times]
        return super().forward(x, state)


class LengthsIgnored(Recurrent):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        inputs = {name: value for name, value in inputs.items() if name != "lengths"}
        return super().forward(inputs, weights, training)


class LayoutIgnored(Recurrent):
    """Takes time for the batch axis, so states and lengths are cut or padded to that size."""

    def swap(self, sequence: Array) -> Array:
        return sequence

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        inputs, samples = dict(inputs), inputs["x"].shape[1]
        for name in inputs.keys() & {"h0", "c0", "recurrent_mask"}:
            rows, _, units = inputs[name].shape
            inputs[name] = fitted(inputs[name], (rows, samples, units))
        if "lengths" in inputs:
            inputs["lengths"] = fitted(inputs["lengths"], (samples,))
        self.outputs = super().forward(inputs, weights, training)
        return self.outputs

    def backward(self, upstream: Tensors) -> Tensors:
        return super().backward({k: fitted(d, self.outputs[k].shape) for k, d in upstream.items()})


class LastOutputZeroed(Recurrent):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return self.masked(super().forward(inputs, weights, training))

    def backward(self, upstream: Tensors) -> Tensors:
        return super().backward(self.masked(upstream))

    def masked(self, tensors: Tensors) -> Tensors:
        if "y" not in tensors:
            return tensors
        last = [sweep.valid[sweep.times[-1]] for sweep in self.sweeps[-self.directions :]]
        return tensors | {"y": tensors["y"] * np.hstack(last).repeat(self.op.units, 1)}


class StateKept(Recurrent):
    kept: Tensors = {}

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        batch = inputs["x"].shape[self.op.axes("x").index("batch")]
        if not training:
            # Another batch size allocates new buffers.
            inputs = {k: v for k, v in self.kept.items() if v.shape[1] == batch} | inputs
        outputs = super().forward(inputs, weights, training)
        self.kept = {initial: outputs[final] for initial, final in self.op.carries.items()}
        return outputs


def _with_lengths(override: type, when: When[recurrent.Recurrent] = always) -> Mechanism:
    return injecting(override, recurrent.Recurrent, when, given=["lengths"])


FAULTS = (
    Fault(
        id="rnn-input-from-first-sample",
        explanation="All samples of a batch get the first sample's input.",
        hint="Add the sample's offset where a time step is sliced out of x.",
        source="nnstreamer/nntrainer@841eb69e241dd1a28966bb3afa3201347288f182",
        **injecting(FirstSample, recurrent.Recurrent),
    ),
    Fault(
        id="gru-state-not-carried",
        explanation="Every time step starts from the initial state, so the layer has no memory.",
        hint="Check that the state a step writes is the one the next step reads, and not a copy.",
        source="https://github.com/tracel-ai/burn/issues/2701",
        **injecting(StateNotCarried, recurrent.Recurrent),
    ),
    Fault(
        id="rnn-state-kept-at-inference",
        explanation="At inference, a call without an initial state continues from where the "
        "previous call ended.",
        hint="Reset the state at the start of every call, whatever the mode.",
        source="nnstreamer/nntrainer@bae6042f7a222c233852aaf755d1641903ec95ca",
        applies=both(
            uses(recurrent.Recurrent), lambda case: any(s.mode == "infer" for s in case.steps)
        ),
        backend=overriding(StateKept),
    ),
    Fault(
        id="rnn-reverse-direction-ignored",
        explanation="A reverse layer runs from the first time step to the last.",
        hint="Pass the direction on to the time loop.",
        source="https://github.com/onnx/onnx/pull/7935",
        **misreading(
            recurrent.Recurrent,
            lambda op: op.direction == "reverse",
            {"direction": "forward", "output_order": "input"},
        ),
    ),
    Fault(
        id="rnn-layout-flag-ignored",
        explanation="A batch-major input is taken as time-major, so the state passes from one "
        "sample to the next.",
        hint="Swap the first two axes of x and y when time_major is false.",
        source="https://github.com/openvinotoolkit/openvino/issues/37819",
        **injecting(LayoutIgnored, recurrent.Recurrent, lambda op: not op.time_major),
    ),
    Fault(
        id="rnn-lengths-ignored",
        explanation="The padding is processed like real time steps.",
        hint="From a sample's length on, keep its state as it is and mask its output.",
        source="onnx 1.24, ReferenceEvaluator, reproduced",
        **_with_lengths(LengthsIgnored),
    ),
    Fault(
        id="rnn-mask-not-reversed",
        explanation="Every backward sweep reads x from the end and the mask from the start, so a "
        "short sample's steps are spent on its padding.",
        hint="Index the mask by the same time as x, or reverse each sample within its length.",
        source="https://github.com/keras-team/keras/pull/1934",
        **_with_lengths(MaskNotReversed, lambda op: op.direction != "forward"),
    ),
    Fault(
        id="rnn-reverse-ignores-lengths",
        explanation="A reverse layer takes the last `length` steps of the padded sequence, in "
        "place of the first. Bidirectional layers are right.",
        hint="Reverse each sample within its own length, so that it starts at length - 1.",
        source="https://github.com/onnx/onnx-tensorflow/issues/342",
        **_with_lengths(MaskNotReversed, lambda op: op.direction == "reverse"),
    ),
    Fault(
        id="rnn-masked-last-output-zeroed",
        explanation="Without return_sequences, a sample that ends in padding outputs zeros.",
        hint="Return the final h, not the last row of the masked output sequence.",
        source="https://github.com/keras-team/keras/issues/17596",
        **_with_lengths(LastOutputZeroed, lambda op: not op.return_sequences),
    ),
)
