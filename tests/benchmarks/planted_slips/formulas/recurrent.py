"""The recurrent layers, one time step at a time."""

from functools import partial

import torch

from backproof.backends.torch.activations import activation
from backproof.ops.recurrent import sweep_suffixes


def rnn_cell(s):
    s.h_new = s.act(s.from_x + s.from_h)


def lstm_cell(s):
    s.gates = (s.from_x + s.from_h).chunk(4, -1)
    s.zi, s.zf, s.zc, s.zo = s.gates
    s.f = s.gate(s.zf)
    s.kept = s.f * s.c
    s.added = s.gate(s.zi) * s.act(s.zc)
    s.c_new = s.kept + s.added
    s.squashed = s.act(s.c_new)
    s.h_new = s.gate(s.zo) * s.squashed
    s.c_next = torch.where(s.live, s.c_new, s.c)
    s.c = s.c_next


def gru_cell(s):
    (xz, xr, xh), (hz, hr, s.hh) = s.from_x.chunk(3, -1), s.from_h.chunk(3, -1)
    s.z, s.r = s.gate(xz + hz), s.gate(xr + hr)
    s.d_h = s.d.chunk(3)[2]
    s.reset = s.r * s.hh if s.op.reset_after else (s.r * s.p) @ s.U.chunk(3, -1)[2] + s.d_h
    s.n = s.act(xh + s.reset)
    s.h_new = s.z * s.h + (1 - s.z) * s.n


def sweep(cell, s):
    """One direction of one layer, over `s.sweep_input`."""
    op, (batch, time, _) = s.op, s.sweep_input.shape
    zeros = s.x.new_zeros(batch, op.units)
    s.h, s.c = (zeros if v is None else v[s.initial_row] for v in (s.h0, getattr(s, "c0", None)))
    xs, ys, latest = s.sweep_input.unbind(1), [None] * time, zeros
    for step, t in enumerate(range(time)[:: -1 if s.reverse else 1]):
        s.step = step
        s.inside = (t < s.length)[:, None]
        s.live = s.inside
        drops = s.training and op.recurrent_dropout
        s.p = s.h * s.recurrent_mask[s.row] / (1 - op.recurrent_dropout) if drops else s.h
        s.from_x = xs[t] @ s.W + s.b
        s.from_h = s.p @ s.U + s.d
        cell(s)
        s.h = torch.where(s.live, s.h_new, s.h)
        s.y_t = torch.where(s.inside, s.h, latest if op.padded_output == "repeat" else zeros)
        ys[t] = latest = s.y_t
    return torch.stack(ys, 1)


def stack(cell, s):
    op = s.op
    s.act, s.gate = activation(op.activation), activation(getattr(op, "gate_activation", "linear"))
    swap = (lambda v: v.transpose(0, 1)) if op.time_major else (lambda v: v)
    s.sequence = swap(s.x)
    batch, time, _ = s.sequence.shape
    s.length = torch.full((batch,), time) if s.lengths is None else s.lengths
    no_bias, finals = s.x.new_zeros(len(op.gates) * op.units), []
    for s.layer, ends in enumerate(sweep_suffixes(op.layers, op.direction)):
        if s.layer and op.dropout and s.training:
            s.mask = swap(s.dropout_mask[s.layer - 1])
            s.dropped = s.sequence * s.mask / (1 - op.dropout)
            s.sequence = s.dropped
        s.directions, halves = len(ends), []
        for s.direction, end in enumerate(ends):
            s.reverse = op.direction == "reverse" or s.direction == 1
            s.row = s.layer * s.directions + s.direction
            s.initial_row, s.sweep_input = s.row, s.sequence
            s.W, s.U = getattr(s, f"kernel{end}"), getattr(s, f"recurrent_kernel{end}")
            s.b, s.d = (getattr(s, name + end, no_bias) for name in ("bias", "recurrent_bias"))
            halves.append(sweep(cell, s))
            finals.append((s.h, s.c))
        s.sequence = torch.cat(halves, -1)
    s.h_n, s.c_n = map(torch.stack, zip(*finals, strict=True))
    if op.return_sequences:
        s.y = swap(s.sequence.flip(1) if op.output_order == "processing" else s.sequence)
    else:
        s.last = torch.cat([h for h, _ in finals[-s.directions :]], -1)
        s.y = s.last


LAYERS = {
    "rnn": partial(stack, rnn_cell),
    "lstm": partial(stack, lstm_cell),
    "gru": partial(stack, gru_cell),
}
