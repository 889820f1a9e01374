"""Bugs of the dense layers, the embedding and the activations."""

from math import pi, prod, sqrt

import torch
from torch.nn import functional

from ..slips import backward_as, gradient_only, on_gradient, planter, with_slope

BUGS = []
dense, weightnorm, embedding = (
    planter(BUGS, op) for op in ("dense", "weightnorm_dense", "embedding")
)
activation, softmax, glu = (
    planter(BUGS, op, "activation/*") for op in ("activation", "softmax", "glu")
)


def bias_after_activation(s):
    if s.bias is None:
        return s.y
    return s.act(s.product + s.bias.detach()) + gradient_only(s.bias)


def slope_at_output(s):
    return backward_as(s.y, s.act(backward_as(s.y, s.z)))


def whole_tiles_only(s):
    rows = prod(s.x.shape[:-1])
    tail = (torch.arange(rows) >= (rows // 8 * 8 or rows)).view(*s.x.shape[:-1], 1)
    return torch.where(tail, s.x @ s.kernel.detach(), s.product)


def never_zeroed(s):
    def accumulate(gradient):
        s.memory["sum"] = s.memory.get("sum", 0) + gradient
        return s.memory["sum"].clone()

    return on_gradient(s.kernel, accumulate)


def same_row(s):
    flat = s.indices.flatten()
    return flat[:, None] == flat


def weigh_lookups(s, weights):
    weights = weights.view(*s.indices.shape, 1)
    return on_gradient(s.y, lambda g: g * weights)


def only(function, change):
    return lambda s: change(s) if s.op.function == function else s.y


def gelu_tanh_without_three(s):
    x, c = s.x, sqrt(2 / pi)
    t = (c * (x + 0.044715 * x**3)).tanh()
    return with_slope(s.y, x, (1 + t) / 2 + x / 2 * (1 - t**2) * c * (1 + 0.044715 * x**2))


def log_softmax_without_exp(s):
    y, axis = s.y.detach(), s.op.axis
    return backward_as(y, on_gradient(s.x, lambda g: g - y * g.sum(axis, keepdim=True)))


dense(
    "a",
    "dense-bias-gradient-before-slope",
    "The bias's gradient sums dy instead of dy times the activation's slope.",
    y=bias_after_activation,
)
dense(
    "b",
    "dense-slope-at-output",
    "The activation's derivative is evaluated at the output y instead of at the pre-activation.",
    y=slope_at_output,
)
dense(
    "a",
    "dense-kernel-gradient-tail",
    "With more than 8 rows, the kernel's gradient sums only the whole tiles of 8 rows instead of "
    "all rows.",
    product=whole_tiles_only,
)
dense(
    "b",
    "dense-kernel-gradient-not-zeroed",
    "The kernel's gradient is the sum over all backward calls so far instead of this call's alone.",
    kernel=never_zeroed,
)
weightnorm(
    "a",
    "weightnorm-constant-norm",
    "The direction's gradient treats its norm as a constant instead of differentiating it.",
    norm=lambda s: s.norm.detach(),
)
weightnorm(
    "b",
    "weightnorm-whole-matrix",
    "The direction is divided by the norm of the whole matrix instead of each unit's column.",
    norm=lambda s: s.direction.norm(),
)

embedding(
    "a",
    "embedding-last-write-wins",
    "A row that is looked up several times gets the gradient of its last use instead of the sum.",
    y=lambda s: weigh_lookups(s, ~same_row(s).triu(1).any(1)),
)
embedding(
    "b",
    "embedding-gradient-by-frequency",
    "A row that is looked up several times gets the mean of its uses' gradients instead of the "
    "sum.",
    y=lambda s: weigh_lookups(s, 1 / same_row(s).sum(1).to(s.y.dtype)),
)
embedding(
    "b",
    "embedding-padding-trained",
    "The padding row gets the gradient of its uses instead of zero.",
    padding=lambda s: (None,),
)
embedding(
    "a",
    "embedding-default-padding-0",
    "Without a padding_index, row 0 is treated as padding and gets a zero gradient instead of its "
    "own.",
    padding=lambda s: (s.op.padding_index or 0,),
)
embedding(
    "a",
    "embedding-scaled-output",
    "The output is sqrt(units) * table[indices] instead of table[indices].",
    y=lambda s: s.y * sqrt(s.op.units),
)
embedding(
    "b",
    "embedding-indices-in-bfloat16",
    "Indices are rounded to bfloat16 (and kept in range) instead of used exactly, so those above "
    "256 can hit a neighbouring row.",
    indices=lambda s: s.indices.bfloat16().long().clamp(max=s.op.rows - 1),
)

activation(
    "a",
    "gelu-approximate-gradient",
    "The exact gelu has the derivative of the tanh approximation instead of its own.",
    y=only("gelu", lambda s: backward_as(s.y, functional.gelu(s.x, approximate="tanh"))),
)
activation(
    "b",
    "gelu-tanh-cubic-slope",
    "The derivative of gelu_tanh has 1 + 0.044715 x^2 instead of 1 + 3 * 0.044715 x^2.",
    y=only("gelu_tanh", gelu_tanh_without_three),
)
activation(
    "a",
    "elu-slope-without-alpha",
    "The slope of elu for x <= 0 is y + 1 instead of y + alpha.",
    y=only("elu", lambda s: with_slope(s.y, s.x, torch.where(s.x > 0, 1, s.y + 1))),
)
activation(
    "b",
    "silu-slope-sigmoid-only",
    "The slope of silu is sigmoid(x) instead of sigmoid(x) * (1 + x * (1 - sigmoid(x))).",
    y=only("silu", lambda s: with_slope(s.y, s.x, s.x.sigmoid())),
)
softmax(
    "b",
    "log-softmax-gradient-without-exp",
    "The gradient of log-softmax is dy - y * sum(dy) instead of dy - exp(y) * sum(dy).",
    y=lambda s: log_softmax_without_exp(s) if s.op.log else s.y,
)
glu(
    "a",
    "glu-interleaved-halves",
    "A packed input is split into its even and odd features instead of its first and second half.",
    halves=lambda s: (s.x[..., ::2], s.x[..., 1::2]) if s.op.packed else s.halves,
)
