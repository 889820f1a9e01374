"""Attention, rotary embeddings and the mixture of experts."""

import torch
from torch.nn import functional


def split(x, heads):
    return x.unflatten(-1, (heads, x.shape[-1] // heads))


def visible(s):
    op, queries, keys = s.op, s.query.shape[1], s.key.shape[1]
    j = torch.arange(keys)
    length = keys if s.lengths is None else s.lengths[:, None, None, None]
    s.shift = length - queries if op.alignment == "bottom_right" else 0
    t = torch.arange(queries)[None, None, :, None] + s.shift
    seen = j < length
    if op.causal:
        seen = seen & (j <= t)
    if op.window:
        s.window = op.window
        seen = seen & (j >= t - s.window[0]) & (j <= t + s.window[1])
    if s.mask is not None:
        seen = seen & s.mask.bool()
    if s.boundaries is not None:
        starts = s.boundaries[:, None, None, None]
        seen = seen & ((t[..., None] >= starts).sum(-1) == (j[:, None] >= starts).sum(-1))
    return seen


def attention(s):
    op = s.op
    s.q = split(s.query, op.heads).transpose(1, 2)
    s.kv_head = torch.arange(op.heads) // op.group
    s.k, s.v = (
        split(x, op.heads // op.group).transpose(1, 2)[:, s.kv_head] for x in (s.key, s.value)
    )
    s.scale = s.q.shape[-1] ** -0.5 if op.scale is None else op.scale
    s.scores = s.q @ s.k.mT * s.scale
    s.capped = op.softcap * (s.scores / op.softcap).tanh() if op.softcap else s.scores
    s.biased = s.capped if s.bias is None else s.capped + s.bias
    s.seen = visible(s)
    s.logits = s.biased.masked_fill(~s.seen, -torch.inf)
    sinks = s.q.new_full((op.heads,), -torch.inf) if s.sinks is None else s.sinks
    logits = torch.cat([s.logits, sinks[:, None, None].expand(*s.q.shape[:3], 1)], -1)
    blind = logits.isneginf().all(-1, keepdim=True)
    s.p = logits.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)[..., :-1]
    s.heads = s.p @ s.v
    s.y = s.heads.transpose(1, 2).flatten(2)


def rotate(s, angles):
    shape, axis = ((s.r // 2, 2), -1) if s.op.interleaved else ((2, s.r // 2), -2)
    a, b = s.heads[..., : s.r].unflatten(-1, shape).unbind(axis)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(-2)


def rope(s):
    op = s.op
    s.r, s.heads = op.rotated(s.x.shape[2]), split(s.x, op.heads)
    s.position = op.offset + (torch.arange(s.x.shape[1]) if s.positions is None else s.positions)
    s.exponents = torch.arange(0, s.r, 2, dtype=s.x.dtype) / s.r
    s.frequencies = 1 / op.base**s.exponents
    s.angles = s.position.to(s.x.dtype)[..., None, None] * s.frequencies
    s.rotated = rotate(s, s.angles)
    s.y = torch.cat([s.rotated, s.heads[..., s.r :]], -1).flatten(2)


def moe(s):
    """Every expert sees every token, and those that were not chosen have a gate of zero."""
    op, x = s.op, s.x.reshape(-1, s.x.shape[-1])
    s.p = (x @ s.router).softmax(-1)
    s.chosen = (s.p.topk(op.top_k).indices if s.choices is None else s.choices).long()
    s.assigned = functional.one_hot(s.chosen.reshape(-1, op.top_k), op.experts).to(x.dtype)
    picked = s.p * s.assigned.sum(1)
    s.total = picked.sum(-1, keepdim=True)
    s.gates = picked / s.total if op.renormalize else picked
    experts = (functional.silu(x @ s.gate_kernel) * (x @ s.up_kernel)) @ s.down_kernel
    s.y = (s.gates.T[..., None] * experts).sum(0).view(s.x.shape)
    s.count = s.assigned.sum((0, 1))
    load = s.count / (len(x) * (op.top_k if op.balance_over == "assignments" else 1))
    s.mean_p = s.p.mean(0)
    s.balance_loss = op.experts * (load * s.mean_p).sum()


LAYERS = {formula.__name__: formula for formula in (attention, rope, moe)}
