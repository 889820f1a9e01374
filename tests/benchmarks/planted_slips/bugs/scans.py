"""Bugs of the linear recurrences."""

from torch.nn import functional

from ..slips import backward_as, planter

BUGS = []
mamba = planter(BUGS, "selective_scan", "scan/selective-scan-*")
gla = planter(BUGS, "gated_linear_attention", "scan/gated-linear-attention-*")

mamba(
    "a",
    "scan-bias-after-softplus",
    "dt is softplus(delta) + delta_bias instead of softplus(delta + delta_bias).",
    dt=lambda s: (
        functional.softplus(s.delta) + s.delta_bias if s.op.bias and s.op.softplus else s.dt
    ),
)
mamba(
    "b",
    "scan-skip-outside-gate",
    "y is sum(c * h) * silu(z) + d * x instead of (sum(c * h) + d * x) * silu(z).",
    y=lambda s: s.scanned * s.gate + s.skip,
)
mamba(
    "b",
    "scan-softplus-gradient",
    "The gradients of delta and delta_bias are that of dt instead of that times sigmoid(delta + "
    "delta_bias).",
    dt=lambda s: backward_as(s.dt, s.shifted),
)
gla(
    "a",
    "scan-gradient-stops-at-chunks",
    "The state's gradient is dropped at every boundary between chunks of 32 steps instead of "
    "passed to the earlier chunk.",
    h=lambda s: s.h.detach() if s.t and s.t % 32 == 0 else s.h,
)
gla(
    "a",
    "scan-decay-after-adding",
    "The state is exp(log_gate) * (h + key * value) instead of exp(log_gate) * h + key * value.",
    h_new=lambda s: s.decay * (s.h + s.added),
)
gla(
    "b",
    "scan-diagonal-left-out",
    "y reads the decayed state without this step's key * value instead of with it.",
    read=lambda s: s.decay * s.h,
)
