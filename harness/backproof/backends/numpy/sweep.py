"""One cell run over time in one direction, and backpropagation through that time."""

import numpy as np

from backproof.backends.numpy.cells import Cell, Memo, State
from backproof.tensors.arrays import Array


class Sweep:
    """Sequences are time-major. `valid[t, b]` says whether time t is within sample b's length."""

    def __init__(self, cell: Cell, valid: Array, *, reverse: bool, repeat: bool) -> None:
        self.cell = cell
        self.valid = valid[:, :, None]
        self.repeat = repeat  # whether a padded output is the latest output, rather than zero
        self.times = list(range(len(valid)))[:: -1 if reverse else 1]
        self.memos: dict[int, Memo] = {}

    def forward(self, x: Array, state: State) -> tuple[Array, State]:
        """Return the outputs and the final state."""
        latest = np.zeros_like(state[0])
        y = np.zeros((len(x), *latest.shape), latest.dtype)
        for t in self.times:
            state = self.step(t, x[t], state)
            latest = np.where(self.valid[t], state[0], latest if self.repeat else 0)
            y[t] = latest
        return y, state

    def step(self, t: int, x: Array, state: State) -> State:
        new, self.memos[t] = self.cell.forward(x, state)
        return tuple(np.where(self.valid[t], n, old) for n, old in zip(new, state, strict=True))

    def backward(self, dy: Array, dstate: State) -> tuple[Array, State]:
        """From the gradients of the outputs and final state, those of x and the initial state."""
        dx = {}
        pending = np.zeros_like(dy[0])  # the summed dy of the repeats of an earlier output
        for t in reversed(self.times):
            dlatest = dy[t] + pending
            if self.repeat:
                pending = np.where(self.valid[t], 0, dlatest)
            dx[t], dstate = self.step_back(t, np.where(self.valid[t], dlatest, 0), dstate)
        return np.stack([dx[t] for t in range(len(dy))]), dstate

    def step_back(self, t: int, dy: Array, dstate: State) -> tuple[Array, State]:
        valid = self.valid[t]
        dstate = (self.cell.fp.round(dstate[0] + dy), *dstate[1:])
        dx, dprev = self.cell.backward(self.memos[t], tuple(np.where(valid, d, 0) for d in dstate))
        return dx, tuple(np.where(valid, p, d) for p, d in zip(dprev, dstate, strict=True))
