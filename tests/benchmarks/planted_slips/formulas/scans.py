"""The linear recurrences, one time step at a time."""

import torch
from torch.nn import functional

from .transformer import split


def scan(s, q, k, v, log_decay, h):
    """`h` is [batch, heads, i, j], and the others are [batch, time, heads, i or j]."""
    ys = []
    steps = zip(*(x.unbind(1) for x in (q, k, v, log_decay)), strict=True)
    for s.t, (q_t, k_t, v_t, g_t) in enumerate(steps):
        s.h, s.g = h, g_t[..., None]
        s.decay = s.g.exp()
        s.added = k_t[..., None] * v_t[..., None, :]
        s.h_new = s.decay * s.h + s.added
        s.read = h = s.h_new
        ys.append((q_t[..., None] * s.read).sum(-2))
    return torch.stack(ys, 1), h


def gated_linear_attention(s):
    q, k, v, g = (split(x, s.op.heads) for x in (s.query, s.key, s.value, s.log_gate))
    scale = q.shape[3] ** -0.5 if s.op.scale is None else s.op.scale
    h = q.new_zeros(len(q), *q.shape[2:], v.shape[3]) if s.h0 is None else s.h0
    y, s.h_n = scan(s, q * scale, k, v, g, h)
    s.y = y.flatten(2)


def selective_scan(s):
    op, heads = s.op, s.delta.shape[2]
    x = split(s.x, heads)
    b, c = (split(v, op.groups).repeat_interleave(heads // op.groups, 2) for v in (s.b, s.c))
    s.shifted = s.delta + s.delta_bias if op.bias else s.delta
    s.dt = functional.softplus(s.shifted) if op.softplus else s.shifted
    dt, a = s.dt[..., None], -s.a_log.exp().view(heads, -1)
    h = x.new_zeros(*s.x.shape[::2], b.shape[3]) if s.h0 is None else s.h0
    y, h = scan(s, c, b, dt * x, dt * a, h.unflatten(1, (heads, -1)).mT)
    s.scanned = y.flatten(2)
    s.skip = (s.d[:, None] * x).flatten(2) if op.skip else 0
    s.gate = 1 if s.z is None else functional.silu(s.z)
    s.y, s.h_n = (s.scanned + s.skip) * s.gate, h.mT.flatten(1, 2)


LAYERS = {formula.__name__: formula for formula in (gated_linear_attention, selective_scan)}
