"""Bugs of attention, rotary embeddings and the mixture of experts."""

from math import ceil

import torch

from ..formulas.transformer import rotate
from ..slips import backward_as, on_gradient, planter

BUGS = []
attention, rope, moe = (planter(BUGS, op) for op in ("attention", "rope", "moe"))


def stale_blocks(s):
    """A block's share stays relative to the maximum that had been seen when it was added."""
    logits = s.logits.detach()
    if not logits.numel():
        return s.heads
    top, total = torch.full_like(logits[..., :1], torch.finfo(logits.dtype).min), 0
    shares = []
    for block in logits.split(16, -1):
        before, top = top, torch.maximum(top, block.amax(-1, keepdim=True))
        shares.append((block - top).exp())
        total = total * (before - top).exp() + shares[-1].sum(-1, keepdim=True)
    weights = torch.cat(shares, -1) / total.clamp(min=1) * s.p.sum(-1, keepdim=True)
    return backward_as(weights @ s.v, s.heads)


def last_head_of_group(s):
    last = (torch.arange(s.op.heads) % s.op.group == s.op.group - 1)[:, None, None]
    return on_gradient(s.v, lambda g: g * last)


def within_capacity(s):
    routed = s.assigned.sum(1)
    return s.gates * (routed.cumsum(0) <= ceil(1.25 * len(routed) * s.op.top_k / s.op.experts))


attention(
    "a",
    "attention-scale-by-features",
    "The default scale is 1 / sqrt(features) instead of 1 / sqrt(features / heads).",
    scale=lambda s: s.query.shape[-1] ** -0.5 if s.op.scale is None else s.scale,
)
attention(
    "b",
    "attention-tiled-kv-heads",
    "Head h reads key and value block h % kv_heads instead of h // (heads / kv_heads).",
    kv_head=lambda s: torch.arange(s.op.heads) % (s.op.heads // s.op.group),
)
attention(
    "a",
    "attention-aligned-to-padding",
    "bottom_right puts query i at i + keys - queries instead of i + length - queries.",
    shift=lambda s: s.key.shape[1] - s.query.shape[1] if s.op.alignment == "bottom_right" else 0,
)
attention(
    "b",
    "attention-window-exclusive",
    "A key is in the window if j > t - window[0] instead of j >= t - window[0].",
    window=lambda s: (s.window[0] - 1, s.window[1]),
)
attention(
    "a",
    "attention-softcap-gradient",
    "The backward pass takes the softcap's slope as 1 instead of 1 - tanh(s / softcap)^2.",
    capped=lambda s: backward_as(s.capped, s.scores),
)
attention(
    "b",
    "attention-key-gradient-unscaled",
    "The key's gradient is ds.T @ query instead of scale * ds.T @ query.",
    scores=lambda s: backward_as(s.scores, s.q @ s.k.detach().mT * s.scale + s.q.detach() @ s.k.mT),
)
attention(
    "a",
    "attention-scaled-bias",
    "The scores get scale * bias instead of bias added.",
    biased=lambda s: s.capped if s.bias is None else s.capped + s.scale * s.bias,
)
attention(
    "b",
    "attention-finite-mask",
    "A hidden key's score is set to -10000 instead of -inf, so a query that sees no key averages "
    "all values.",
    logits=lambda s: s.biased.masked_fill(~s.seen, -1e4),
)
attention(
    "a",
    "attention-value-gradient-overwritten",
    "A shared value head gets the gradient of its group's last query head instead of the sum over "
    "the group.",
    v=last_head_of_group,
)
attention(
    "b",
    "attention-sink-gradient-sign",
    "The gradient of sinks has the opposite sign instead of the right one.",
    sinks=lambda s: on_gradient(s.sinks, torch.neg),
)
attention(
    "a",
    "attention-output-not-rescaled",
    "In the forward pass over blocks of 16 keys, the output accumulator is left as it is instead "
    "of rescaled when the running maximum rises.",
    heads=stale_blocks,
)
attention(
    "b",
    "attention-softmax-diagonal",
    "The scores' gradient is p * dp instead of p * (dp - sum(p * dp)), and sinks get none.",
    p=lambda s: backward_as(s.p, s.p.detach() * s.logits),
)

rope(
    "a",
    "rope-frequencies-by-head-size",
    "With a partial rotary_dim, the frequencies are base^(-2i / head size) instead of base^(-2i / "
    "rotary_dim).",
    exponents=lambda s: torch.arange(0, s.r, 2, dtype=s.x.dtype) / s.heads.shape[-1],
)
rope(
    "b",
    "rope-backward-same-rotation",
    "The backward pass rotates dy by the angle instead of by its negative.",
    rotated=lambda s: backward_as(s.rotated, rotate(s, -s.angles)),
)
rope(
    "a",
    "rope-bfloat16-frequencies",
    "The frequencies are rounded to bfloat16 instead of kept in float32.",
    frequencies=lambda s: s.frequencies.bfloat16().to(s.x.dtype),
)
rope(
    "b",
    "rope-offset-dropped",
    "Where positions are given, the angle uses positions instead of offset + positions.",
    position=lambda s: s.position if s.positions is None else s.positions,
)

moe(
    "a",
    "moe-constant-gate-sum",
    "The backward pass treats the sum that renormalises the gates as a constant instead of "
    "differentiating it.",
    total=lambda s: s.total.detach(),
)
moe(
    "b",
    "moe-balance-without-gradient",
    "The balance loss gives the router and x no gradient instead of that through mean(p).",
    mean_p=lambda s: s.mean_p.detach(),
)
moe(
    "a",
    "moe-load-of-first-choice",
    "The balance loss counts only each token's first choice instead of all top_k.",
    count=lambda s: s.assigned[:, 0].sum(0),
)
moe(
    "b",
    "moe-capacity-drops-tokens",
    "An expert serves only its first ceil(1.25 * tokens * top_k / experts) tokens instead of all.",
    gates=within_capacity,
)
