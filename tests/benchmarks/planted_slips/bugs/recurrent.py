"""Bugs of the recurrent layers."""

from ..slips import backward_as, gradient_only, on_gradient, planter, with_slope

BUGS = []
rnn, lstm, gru = (planter(BUGS, op) for op in ("rnn", "lstm", "gru"))

lstm(
    "a",
    "lstm-forget-bias",
    "The forget gate is s(z_f + 1) instead of s(z_f).",
    f=lambda s: s.gate(s.zf + 1),
)
lstm(
    "b",
    "lstm-gate-order",
    "The gates' columns are read in the order i, c, f, o instead of i, f, c, o.",
    gates=lambda s: [s.gates[i] for i in (0, 2, 1, 3)],
)
lstm(
    "a",
    "lstm-forget-gradient-new-cell",
    "The forget gate's gradient is dc * c_t instead of dc * c_(t-1).",
    c_new=lambda s: backward_as(s.c_new, s.f.detach() * s.c + s.f * s.c_new.detach() + s.added),
)
lstm(
    "b",
    "lstm-tanh-twice",
    "With tanh, the backward pass takes the slope of tanh(c) as 1 - tanh(tanh(c))^2 instead of 1 "
    "- tanh(c)^2.",
    squashed=lambda s: (
        with_slope(s.squashed, s.c_new, 1 - s.squashed.tanh() ** 2)
        if s.op.activation == "tanh"
        else s.squashed
    ),
)
lstm(
    "a",
    "lstm-cell-runs-in-padding",
    "Past a sample's length only h is held, and c keeps being updated instead of held too.",
    c_next=lambda s: s.c_new,
)
lstm(
    "b",
    "lstm-final-cell-gradient",
    "The backward pass starts dc from zero instead of from the upstream gradient of c_n.",
    c_n=lambda s: on_gradient(s.c_n, lambda g: g * 0),
)
lstm(
    "a",
    "lstm-dropout-gradient-unscaled",
    "The backward pass of dropout between layers multiplies by mask instead of mask / (1 - "
    "dropout).",
    dropped=lambda s: backward_as(s.dropped, s.sequence * s.mask),
)
lstm(
    "b",
    "lstm-initial-state-rows",
    "A sweep starts from row direction * layers + layer of h0 and c0 instead of layer * "
    "directions + direction.",
    initial_row=lambda s: s.direction * s.op.layers + s.layer,
)

gru(
    "b",
    "gru-update-gate-swapped",
    "The state is (1 - z) * h + z * n instead of z * h + (1 - z) * n.",
    h_new=lambda s: (1 - s.z) * s.h + s.z * s.n,
)
gru(
    "a",
    "gru-bias-outside-reset",
    "With reset_after, the candidate has r * (h U_h) + d_h instead of r * (h U_h + d_h).",
    reset=lambda s: s.r * (s.hh - s.d_h) + s.d_h if s.op.reset_after else s.reset,
)
gru(
    "b",
    "gru-recurrent-bias-gradient",
    "With reset_after, the gradient of recurrent_bias's candidate block sums dn instead of r * "
    "dn, so it equals that of bias.",
    reset=lambda s: (
        s.reset + (1 - s.r.detach()) * gradient_only(s.d_h) if s.op.reset_after else s.reset
    ),
)
gru(
    "a",
    "gru-update-gradient-new-state",
    "The update gate's gradient is dh * (h_t - n) instead of dh * (h_(t-1) - n).",
    h_new=lambda s: s.h_new + gradient_only(s.z) * (s.h_new - s.h).detach(),
)
gru(
    "b",
    "gru-reverse-starts-in-padding",
    "A reverse sweep updates its state from the last padded time on instead of from length - 1; "
    "its padded outputs are still masked.",
    live=lambda s: s.live | s.reverse,
)
gru(
    "a",
    "gru-last-output-slice",
    "Without return_sequences, y is the output sequence at the last time index instead of each "
    "sweep's final state.",
    last=lambda s: s.sequence[:, -1],
)

rnn(
    "a",
    "rnn-state-gradient-untransposed",
    "The previous state's gradient is dz @ U instead of dz @ U.T.",
    from_h=lambda s: backward_as(s.from_h, s.p.detach() @ s.U + s.p @ s.U.detach().T + s.d),
)
rnn(
    "b",
    "rnn-first-step-kernel-gradient",
    "The recurrent kernel's gradient sums a sweep's steps from the second on instead of all, so "
    "it lacks the term h0.T @ dz.",
    from_h=lambda s: s.from_h if s.step else s.p @ s.U.detach() + s.d,
)
rnn(
    "a",
    "rnn-direction-overwrites-dx",
    "A bidirectional layer's input gradient is that of the reverse sweep alone instead of the sum "
    "of both.",
    sweep_input=lambda s: (
        s.sequence.detach() if s.directions == 2 and not s.reverse else s.sequence
    ),
)
rnn(
    "b",
    "rnn-bias-gradient-overwritten",
    "The gradient of bias is that of a sweep's first step alone instead of the sum over all steps.",
    from_x=lambda s: s.from_x - gradient_only(s.b) if s.step else s.from_x,
)
rnn(
    "a",
    "rnn-padded-upstream",
    "The upstream gradient of y at padded times is added to the held state's gradient instead of "
    "being dropped.",
    y_t=lambda s: backward_as(s.y_t, s.h) if s.op.padded_output == "zeros" else s.y_t,
)
rnn(
    "b",
    "rnn-length-inclusive",
    "A time step counts as real if t <= length instead of t < length.",
    length=lambda s: s.length + 1,
)
