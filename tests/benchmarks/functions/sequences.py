"""Attention, recurrences and long convolutions."""

import torch
import torch.nn.functional as F

from .kernels import TILE, Op, in_float32, total, whole_tiles


def alibi(q, first_slope=1, lookahead=0):
    heads, time, _ = q.shape
    distance = torch.arange(time)[:, None] - torch.arange(time)
    slopes = 0.25 ** torch.arange(first_slope, first_slope + heads)
    bias = (-slopes[:, None, None] * distance).to(q.dtype)
    return bias.masked_fill(distance < -lookahead, -torch.inf)


class AlibiAttention(Op):
    inputs = dict.fromkeys("qkv", (2, 19, 8))
    bugs = ("slopes off by one head", "one key of the future", "dk misses the tail's queries")

    def reference(q, k, v):
        return (q @ k.mT * 8**-0.5 + alibi(q)).softmax(-1) @ v

    def other(q, k, v):
        return F.scaled_dot_product_attention(q[None], k[None], v[None], alibi(q)[None])[0]

    def manual(bug, q, k, v):
        bias = alibi(q, 1 + (bug == "slopes off by one head"), bug == "one key of the future")
        p = (q @ k.mT * 8**-0.5 + bias).softmax(-1)

        def backward(dy, y):
            ds = p * (dy @ v.mT - total(dy * y)) * 8**-0.5
            dk = whole_tiles(ds, 1, only_if=bug == "dk misses the tail's queries").mT @ q
            return ds @ k, dk, p.mT @ dy

        return p @ v, backward


class DifferentialAttention(Op):
    inputs = {"q": (2, 19, 8), "k": (2, 19, 8), "v": (19, 8), "weight": torch.tensor([0.75])}
    bugs = ("one row sum for both maps", "dweight misses the tail", "keys padded with zeros")

    def reference(q, k, v, weight):
        p = (q @ k.mT * 8**-0.5).softmax(-1)
        return (p[0] - weight * p[1]) @ v

    def other(q, k, v, weight):
        y = F.scaled_dot_product_attention(q[None], k[None], v.expand(1, 2, -1, -1))[0]
        return y[0] - weight * y[1]

    def manual(bug, q, k, v, weight):
        padding = 1 if bug == "keys padded with zeros" else 0
        p = F.pad(q @ k.mT * 8**-0.5, (0, padding)).softmax(-1)[..., : len(v)]
        each = p @ v

        def backward(dy, y):
            do = torch.stack([dy, -weight * dy])
            sums = total(do * (y if bug == "one row sum for both maps" else each))
            ds = p * (do @ v.T - sums) * 8**-0.5
            dweight = -whole_tiles(dy * each[1], 0, only_if=bug == "dweight misses the tail").sum()
            return ds @ k, ds.mT @ q, (p.mT @ do).sum(0), dweight[None]

        return each[0] - weight * each[1], backward


class DeltaRule(Op):
    inputs = {**dict.fromkeys("qkv", (19, 4)), "rate": (19, 1)}
    bugs = ("state read before its update", "dk drops the erased term", "carry lost between tiles")

    def reference(q, k, v, rate):
        k, beta = F.normalize(k, dim=-1), rate.sigmoid()
        state, y = q.new_zeros(4, 4), []
        for t in range(len(q)):
            state = state + torch.outer(k[t], beta[t] * (v[t] - k[t] @ state))
            y.append(q[t] @ state)
        return torch.stack(y)

    @in_float32
    def other(q, k, v, rate):
        k, beta = F.normalize(k, dim=-1), rate.sigmoid()
        lower = (beta * k @ k.T).tril(-1)
        u = torch.linalg.solve_triangular(lower, beta * v, upper=False, unitriangular=True)
        return (q @ k.T).tril() @ u

    def manual(bug, q, k, v, rate):
        norm, beta = total(k * k).sqrt(), rate.sigmoid()
        k = k / norm
        inverse = torch.linalg.inv(torch.eye(len(q)) + (beta * k @ k.T).tril(-1))
        u = inverse @ (beta * v)
        diagonal = -1 if bug == "state read before its update" else 0
        scores = (q @ k.T).tril(diagonal)

        def backward(dy, y):
            tile = torch.arange(len(q)) // TILE
            reach = (tile[:, None] == tile) | (bug != "carry lost between tiles")
            ds, dr = (dy @ u.T).tril(diagonal), inverse.T @ (scores * reach).T @ dy
            dl = -(dr @ u.T).tril(-1)
            dk = ds.T @ q + (beta * dl).T @ k
            dk = dk + (0 if bug == "dk drops the erased term" else beta * dl @ k)
            dbeta = total(dr * v) + total(dl * (k @ k.T))
            return ds @ k, (dk - k * total(dk * k)) / norm, beta * dr, dbeta * beta * (1 - beta)

        return scores @ u, backward


class GatedRecurrence(Op):
    """The RG-LRU: h = a * h + sqrt(1 - a^2) * x."""

    inputs = {"x": (19, 7), "gate": (19, 7), "h0": (7,)}
    bugs = ("normaliser held constant", "dh0 misses its decay", "epsilon in the root")

    def reference(x, gate, h0):
        log_a = -gate.sigmoid()
        fed, h = torch.sqrt(-torch.expm1(2 * log_a)) * x, [h0]
        for a, b in zip(log_a.exp(), fed, strict=True):
            h.append(a * h[-1] + b)
        return torch.stack(h[1:])

    @in_float32
    def other(x, gate, h0):
        a = torch.exp(-gate.sigmoid())
        b = torch.sqrt(-torch.expm1(-2 * gate.sigmoid())) * x
        for step in (1, 2, 4, 8, 16):  # A parallel scan
            b = b + a * F.pad(b[:-step], (0, 0, step, 0))
            a = a * F.pad(a[:-step], (0, 0, step, 0), value=1)
        return a * h0 + b

    def manual(bug, x, gate, h0):
        s = gate.sigmoid()
        a = torch.exp(-s)
        root = torch.sqrt((1e-3 if bug == "epsilon in the root" else 0) - torch.expm1(-2 * s))
        h = [h0]
        for t in range(len(x)):
            h.append(a[t] * h[-1] + root[t] * x[t])

        def backward(dy, y):
            dh = dy.clone()
            for t in range(len(x) - 1, 0, -1):
                dh[t - 1] += a[t] * dh[t]
            da = torch.cat([h0[None], y[:-1]])
            da = da - (0 if bug == "normaliser held constant" else a * x / root)
            dh0 = dh[0] * (1 if bug == "dh0 misses its decay" else a[0])
            return dh * root, -dh * da * a * s * (1 - s), dh0

        return torch.stack(h[1:]), backward


class LongConvolution(Op):
    inputs = {"x": (3, 35), "taps": (3, 35)}
    bugs = ("transform of 64 wraps around", "dtaps not conjugated", "input strides ignored")

    def reference(x, taps):
        return F.conv1d(F.pad(x, (34, 0)), taps.flip(-1)[:, None], groups=3)

    def other(x, taps):
        lag = torch.arange(35)[:, None] - torch.arange(35)
        return (taps[:, lag].tril() @ x[..., None])[..., 0]

    def manual(bug, x, taps):
        n = 64 if bug == "transform of 64 wraps around" else 128
        fx, ft = torch.fft.rfft(x, n), torch.fft.rfft(taps, n)

        def backward(dy, y):
            spectra = torch.stack([ft.conj(), fx if bug == "dtaps not conjugated" else fx.conj()])
            return torch.fft.irfft(torch.fft.rfft(dy, n) * spectra, n)[..., :35]

        return torch.fft.irfft(fx * ft, n)[:, :35], backward


OPS = [AlibiAttention, DifferentialAttention, DeltaRule, GatedRecurrence, LongConvolution]
