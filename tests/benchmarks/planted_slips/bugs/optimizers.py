"""Bugs of the optimizers and of clipping."""

import torch

from ..formulas.optimizers import total_norm
from ..formulas.rules import RULES, average
from ..slips import planter

BUGS = []


def of(targets, *patterns):
    globs = (f"optimizer/{pattern}" for pattern in patterns or [f"*{targets}*"])
    return planter(BUGS, targets, *globs)


sgd = of("sgd", "*sgd*", "*momentum*", "*nesterov*")
adam = of("adam", "adam-*", "sparse-adam", "sparse-adam-*", "*adamw*", "*amsgrad*")
clipping, scaling = of(" ".join(RULES), "*clip*"), of(" ".join(RULES), "*loss-scale*")


sgd(
    "a",
    "sgd-dampened-momentum",
    "The gradient enters the velocity times 1 - momentum instead of whole.",
    velocity=lambda s: average(s.old.velocity, s.push, s.rule.momentum),
)
sgd(
    "b",
    "sgd-nesterov-old-velocity",
    "Nesterov's step looks ahead along the old velocity instead of the new one, which makes it "
    "plain momentum.",
    ahead=lambda s: s.push + s.rule.momentum * s.old.velocity,
)
adam(
    "a",
    "adam-count-per-tensor",
    "One step count is advanced for each tensor, so the k-th of n tensors is corrected with n * "
    "(t - 1) + k (counted from initial_step) instead of t.",
    t=lambda s: (
        s.rule.initial_step + (s.t - s.rule.initial_step - 1) * len(s.gradients) + s.place + 1
    ),
)
adam(
    "b",
    "adam-count-restarts",
    "The bias corrections count steps from 1 instead of from initial_step + 1.",
    t=lambda s: s.t - s.rule.initial_step,
)
adam(
    "a",
    "adam-correction-outside-root",
    "Without AMSGrad, the denominator has sqrt(v) / (1 - beta2^t) instead of sqrt(v / (1 - "
    "beta2^t)).",
    u=lambda s: s.u / s.c2 if s.rule.amsgrad == "off" else s.u,
)
adam(
    "b",
    "adam-l2-not-in-v",
    "v averages the square of the gradient without the L2 term instead of with it; m has the term.",
    v=lambda s: average(s.old.v, s.clipped**2, s.rule.beta2),
)
adam(
    "a",
    "adamw-decay-after-update",
    "Decoupled decay shrinks the weight after the Adam step instead of before it.",
    w_new=lambda s: (s.w - s.update) * (1 - s.lr * s.rule.weight_decay),
)
adam(
    "b",
    "amsgrad-maximum-of-two",
    "AMSGrad takes its maximum with the previous v instead of the previous v_max.",
    v_max=lambda s: torch.maximum(s.old.v, s.candidate),
)
of("adamax")(
    "a",
    "adamax-signed-gradient",
    "u takes its maximum with g instead of abs(g).",
    size=lambda s: s.g,
)
of("nadam")(
    "b",
    "nadam-same-momentum",
    "The look-ahead term and its correction use mu(t) instead of mu(t + 1).",
    mu_next=lambda s: s.mu,
)
of("rmsprop")(
    "a",
    "rmsprop-stale-mean",
    "Centered RMSprop subtracts the square of the previous mean instead of the updated one.",
    center=lambda s: s.old.mean,
)
of("rmsprop")(
    "b",
    "rmsprop-starts-at-one",
    "A fresh v starts at 1 instead of 0.",
    v=lambda s: s.v + s.rule.rho if s.t == 1 and not s.old.v.any() else s.v,
)
of("adagrad")(
    "a",
    "adagrad-start-ignored",
    "The accumulator starts at 0 instead of initial_accumulator.",
    start=lambda s: 0,
)
of("adadelta")(
    "b",
    "adadelta-rate-in-accumulator",
    "u averages (lr * d)^2 instead of d^2.",
    u=lambda s: average(s.old.u, (s.lr * s.d) ** 2, s.rule.rho),
)

clipping(
    "a",
    "clip-sum-of-norms",
    "The global norm is the sum of the tensors' norms instead of the root of the sum of their "
    "squares.",
    norm=lambda s: sum(g.norm() for g in s.together),
)
clipping(
    "b",
    "clip-skips-last-tensor",
    "The global norm of several tensors leaves out the last instead of covering all.",
    norm=lambda s: total_norm(s.together[:-1] or s.together),
)
clipping(
    "a",
    "clip-scales-up",
    "A nonzero gradient is multiplied by clip_norm / norm instead of min(1, clip_norm / norm).",
    factor=lambda s: s.quotient if s.norm else s.factor,
)
clipping(
    "b",
    "clip-squared-norm",
    "Clipping by norm uses the sum of squares instead of its root.",
    norm=lambda s: s.norm**2,
)
clipping(
    "a",
    "clip-value-upper-only",
    "clip_value limits the gradient only from above instead of on both sides.",
    clamped=lambda s: s.unscaled.clamp(max=s.rule.clip_value),
)
clipping(
    "b",
    "clip-value-after-l2",
    "clip_value limits g + l2 * w instead of g before the L2 term is added.",
    g=lambda s: (
        (s.unscaled + s.rule.l2 * s.w).clamp(-s.rule.clip_value, s.rule.clip_value)
        if s.rule.clip_value
        else s.g
    ),
)
clipping(
    "b",
    "clip-norm-before-rescale",
    "The clipping norm is that of the gradient before rescale instead of after it.",
    norm=lambda s: s.norm / s.rule.rescale,
)
scaling(
    "a",
    "skipped-step-counted",
    "A step that is skipped for overflow advances t instead of leaving it.",
    counted=lambda s: True,
)

of("lion")(
    "a",
    "lion-momentum-first",
    "The sign is taken of a blend with the updated m instead of the previous m.",
    update=lambda s: s.lr * average(s.m, s.g, s.rule.beta1).sign(),
)
of("lamb")(
    "b",
    "lamb-norm-without-decay",
    "The trust ratio divides by the norm of the Adam step alone instead of that with trust_decay "
    "* w added.",
    u_norm=lambda s: s.adam.norm(),
)
of("lamb")(
    "a",
    "lamb-clamped-weight-norm",
    "The trust ratio uses min(norm(w), 10) instead of norm(w).",
    w_norm=lambda s: s.w_norm.clamp(max=10),
)
of("muon")(
    "b",
    "muon-elementwise-square",
    "The Newton-Schulz step has the elementwise A * A instead of A @ A, where A = X @ X.T.",
    gram_squared=lambda s: s.gram**2,
)
of("adafactor")(
    "a",
    "adafactor-clips-by-norm",
    "The update is clipped by its 2-norm instead of its root mean square.",
    size=lambda s: s.u.norm(),
)
of("adafactor")(
    "b",
    "adafactor-row-sum",
    "The factored v is row * column / sum(row) instead of row * column / mean(row).",
    row_mean=lambda s: s.row_mean * s.row.numel() / max(s.row_mean.numel(), 1),
)
