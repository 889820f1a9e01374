"""The linear recurrences in chunks, on `cumsum`, `einsum` and autograd. PyTorch has no kernel."""

import torch
from torch.nn import functional

from backproof.backends.torch.activations import SOFTPLUS_THRESHOLD
from backproof.backends.torch.layer import TorchLayer, Values
from backproof.backends.torch.tensors import at_least_float32
from backproof.ops import scan as ops

CHUNK = 16


def chunked(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, g: torch.Tensor, h: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Attention within each chunk, and a state between them.

    `h` is [batch, heads, i, j], and the others are [batch, time, heads, i or j].
    """
    time = q.shape[1]
    q, k, v, g = (
        functional.pad(x, (0, 0, 0, 0, 0, -time % CHUNK)).unflatten(1, (-1, CHUNK))
        for x in (q, k, v, g)
    )
    sums = g.cumsum(2)
    at = torch.arange(CHUNK, device=q.device)
    future = (at[:, None] < at)[..., None, None]
    decays = (sums[:, :, :, None] - sums[:, :, None]).masked_fill(future, -torch.inf).exp()
    scores = (q[:, :, :, None] * k[:, :, None] * decays).sum(-1)
    y = torch.einsum("bntsh,bnshj->bnthj", scores, v)

    added = torch.einsum("bnshi,bnshj->bnhij", k * decays[:, :, -1], v)
    starts = []
    for kept, new in zip(sums[:, :, -1, ..., None].exp().unbind(1), added.unbind(1), strict=True):
        starts.append(h)
        h = kept * h + new
    y = y + torch.einsum("bnthi,bnhij->bnthj", q * sums.exp(), torch.stack(starts, 1))
    return y.flatten(1, 2)[:, :time], h


def widened(tensors: Values) -> Values:
    return {k: v.to(at_least_float32(v.dtype)) for k, v in tensors.items()}


def split(x: torch.Tensor, heads: int) -> torch.Tensor:
    return x.unflatten(2, (heads, -1))


class GatedLinearAttention(TorchLayer):
    op: ops.GatedLinearAttention

    def call(self, inputs: Values) -> Values:
        dtype, wide = inputs["query"].dtype, widened(inputs)
        ports = ("query", "key", "value", "log_gate")
        q, k, v, g = (split(wide[name], self.op.heads) for name in ports)
        scale = q.shape[3] ** -0.5 if self.op.scale is None else self.op.scale
        h = wide["h0"] if "h0" in wide else q.new_zeros(len(q), *q.shape[2:], v.shape[3])
        y, h = chunked(q * scale, k, v, g, h)
        return {"y": y.flatten(2).to(dtype), "h_n": h.to(dtype)}


class SelectiveScan(TorchLayer):
    op: ops.SelectiveScan

    def to_torch(self, weights: Values) -> Values:
        return weights

    def build(self, weights: Values) -> torch.nn.Module:
        return torch.nn.ParameterDict({k: torch.empty_like(v) for k, v in weights.items()})

    def call(self, inputs: Values) -> Values:
        op, dtype, heads = self.op, inputs["x"].dtype, inputs["delta"].shape[2]
        wide = widened(inputs | dict(self.module.items()))
        x = split(wide["x"], heads)
        b, c = (split(wide[k], op.groups).repeat_interleave(heads // op.groups, 2) for k in "bc")
        dt = wide["delta"] + wide["delta_bias"] if op.bias else wide["delta"]
        dt = functional.softplus(dt, threshold=SOFTPLUS_THRESHOLD) if op.softplus else dt
        dt = dt[..., None]
        a = -wide["a_log"].exp().view(heads, -1)
        h = wide["h0"] if "h0" in wide else x.new_zeros(*inputs["x"].shape[::2], b.shape[3])
        y, h = chunked(c, b, dt * x, dt * a, h.unflatten(1, (heads, -1)).mT)
        y = (y + wide["d"][:, None] * x if op.skip else y).flatten(2)
        y = y * functional.silu(wide["z"]) if "z" in wide else y
        return {"y": y.to(dtype), "h_n": h.mT.flatten(1, 2).to(dtype)}
