"""Activations, norms and reductions."""

import torch
import torch.nn.functional as F

from .kernels import TILE, Op, in_float32, mean, total, whole_tiles


class Mish(Op):
    inputs = {"x": (5, 67)}
    bugs = ("softplus linear from 2", "tanh's slope not squared", "dy overwritten")
    other = F.mish

    def reference(x):
        return x * torch.tanh(F.softplus(x))

    def manual(bug, x):
        t = torch.tanh(F.softplus(x, threshold=2 if bug == "softplus linear from 2" else 20))
        slope = 1 - (t if bug == "tanh's slope not squared" else t * t)
        return x * t, lambda dy, y: [dy * (t + x * slope * x.sigmoid())]


class DynamicTanh(Op):
    inputs = {"x": (19, 35), "alpha": (1,), "gain": (35,), "bias": (35,)}
    bugs = ("dalpha misses the tail", "dgain misses the last row", "input strides ignored")

    def reference(x, alpha, gain, bias):
        return gain * torch.tanh(alpha * x) + bias

    @in_float32
    def other(x, alpha, gain, bias):
        return torch.addcmul(bias, gain, 2 * torch.sigmoid(2 * alpha * x) - 1)

    def manual(bug, x, alpha, gain, bias):
        t = torch.tanh(alpha * x)

        def backward(dy, y):
            dz = dy * gain * (1 - t * t)
            dalpha = whole_tiles(dz * x, only_if=bug == "dalpha misses the tail").sum()
            rows = -1 if bug == "dgain misses the last row" else None
            return dz * alpha, dalpha[None], (dy * t)[:rows].sum(0), dy.sum(0)

        return gain * t + bias, backward


class Snake(Op):
    inputs = {"x": (19, 35), "alpha": torch.linspace(0.25, 2, 35)}
    bugs = ("epsilon of 1e-2", "dalpha drops a term", "dy strides ignored")

    def reference(x, alpha):
        return x + torch.sin(alpha * x) ** 2 / (alpha + 1e-9)

    @in_float32
    def other(x, alpha):
        return x + (1 - torch.cos(2 * alpha * x)) / (2 * (alpha + 1e-9))

    def manual(bug, x, alpha):
        r = 1 / (alpha + (1e-2 if bug == "epsilon of 1e-2" else 1e-9))
        square, slope = torch.sin(alpha * x) ** 2, torch.sin(2 * alpha * x)

        def backward(dy, y):
            dalpha = x * slope * r - (0 if bug == "dalpha drops a term" else square * r * r)
            return dy * (1 + slope * alpha * r), (dy * dalpha).sum(0)

        return x + square * r, backward


class PolyNorm(Op):
    inputs = {"x": (5, 67), "w": (3,)}
    bugs = ("mean over the padded width", "cube's norm held constant", "epsilon outside the root")

    def reference(x, w):
        powers = [x, x**2, x**3]
        return sum(w[i] * p * torch.rsqrt(mean(p * p) + 1e-5) for i, p in enumerate(powers))

    def other(x, w):
        return sum(w[i] * F.rms_norm(x ** (i + 1), x.shape[-1:], eps=1e-5) for i in range(3))

    def manual(bug, x, w):
        n = 80 if bug == "mean over the padded width" else x.shape[-1]
        p = torch.stack([x, x * x, x * x * x])
        r = torch.rsqrt(total(p * p) / n + 1e-5)
        if bug == "epsilon outside the root":
            r = 1 / (torch.sqrt(total(p * p) / n) + 1e-5)
        unit, w = p * r, w[:, None, None]

        def backward(dy, y):
            along = total(dy * unit) / n
            if bug == "cube's norm held constant":
                along[2] = 0
            dp = w * r * (dy - unit * along)
            return dp[0] + 2 * x * dp[1] + 3 * x * x * dp[2], (dy * unit).sum((1, 2))

        return (w * unit).sum(0), backward


class AdaptiveNorm(Op):
    inputs = {"x": (2, 5, 67), "scale": (2, 1, 67), "shift": (2, 1, 67)}
    bugs = ("unbiased variance", "dx keeps its mean", "stale buffer")

    def reference(x, scale, shift):
        centred = x - mean(x)
        return centred / torch.sqrt(mean(centred**2) + 1e-5) * (1 + scale) + shift

    def other(x, scale, shift):
        return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:]), 1 + scale)

    def manual(bug, x, scale, shift):
        r = torch.rsqrt(x.var(-1, keepdim=True, unbiased=bug == "unbiased variance") + 1e-5)
        unit = (x - mean(x)) * r

        def backward(dy, y):
            g = dy * (1 + scale)
            dx = r * (g - unit * mean(g * unit) - (0 if bug == "dx keeps its mean" else mean(g)))
            return dx, (dy * unit).sum(1, keepdim=True), dy.sum(1, keepdim=True)

        return unit * (1 + scale) + shift, backward


class CosineSimilarity(Op):
    inputs = {"a": (5, 67), "b": (5, 67)}
    bugs = ("norm misses the tail", "norm held constant", "db uses a's norm")
    other = F.cosine_similarity

    def reference(a, b):
        return (a * b).sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1))

    def manual(bug, a, b):
        ra = total(whole_tiles(a * a, only_if=bug == "norm misses the tail")).rsqrt()
        rb = total(b * b).rsqrt()

        def backward(dy, y):
            dy, y = dy[:, None], y[:, None]
            da = b * ra * rb - (0 if bug == "norm held constant" else y * a * ra * ra)
            db = a * ra * rb - y * b * (ra if bug == "db uses a's norm" else rb) ** 2
            return dy * da, dy * db

        return (total(a * b) * ra * rb)[:, 0], backward


class LogSumExp(Op):
    inputs = {"x": (5, 67)}
    bugs = ("padded with zeros", "last tile not rescaled", "dy strides ignored")

    def reference(x):
        return x.exp().sum(-1).log()

    def other(x):
        return x.logsumexp(-1)

    def manual(bug, x):
        padded = F.pad(x, (0, -x.shape[-1] % TILE)) if bug == "padded with zeros" else x
        tiles = padded.split(TILE, -1)
        top, mass = x[:, 0], 0
        for tile in tiles:
            new = torch.maximum(top, tile.amax(-1))
            if not (bug == "last tile not rescaled" and tile is tiles[-1]):
                mass = mass * (top - new).exp()
            top, mass = new, mass + (tile - new[:, None]).exp().sum(-1)
        return top + mass.log(), lambda dy, y: [dy[:, None] * (x - y[:, None]).exp()]


class Sparsemax(Op):
    inputs = {"x": (9, 35)}
    bugs = ("only the top 3 are sorted", "mean over every element", "8 steps of bisection")

    def reference(x):
        ranks = torch.arange(1, x.shape[-1] + 1)
        sums = x.sort(-1, descending=True).values.cumsum(-1)
        return torch.relu(x - ((sums - 1) / ranks).amax(-1, keepdim=True))

    @in_float32
    def other(x):
        support = torch.ones_like(x)
        for _ in range(10):  # Michelot's algorithm
            tau = (total(x * support) - 1) / total(support)
            support = (x > tau).to(x.dtype)
        return (x - tau) * support

    def manual(bug, x):
        seen = x.topk(3).values if bug == "only the top 3 are sorted" else x
        tau = x.amax(-1, keepdim=True) - 1
        for step in range(1, 9 if bug == "8 steps of bisection" else 54):
            middle = tau + 0.5**step
            tau = torch.where(total((seen - middle).relu()) >= 1, middle, tau)

        def backward(dy, y):
            support = y > 0
            count = x.shape[-1] if bug == "mean over every element" else total(support)
            return [support * (dy - total(dy * support) / count)]

        return (x - tau).relu(), backward


class CumulativeGate(Op):
    inputs = {"x": (5, 35)}
    bugs = ("carry lost between tiles", "exclusive sum in backward", "epsilon in the logarithm")

    def reference(x):
        return torch.sigmoid(x + 3).cumprod(-1)

    @in_float32
    def other(x):
        return F.logsigmoid(x + 3).cumsum(-1).exp()

    def manual(bug, x):
        gate = torch.sigmoid(x + 3)
        y = (gate + (1e-4 if bug == "epsilon in the logarithm" else 0)).log().cumsum(-1).exp()

        def backward(dy, y):
            parts = (dy * y).split(TILE if bug == "carry lost between tiles" else x.shape[-1], -1)
            later = torch.cat([part.flip(-1).cumsum(-1).flip(-1) for part in parts], -1)
            return [(later - (dy * y if bug == "exclusive sum in backward" else 0)) * (1 - gate)]

        return y, backward


OPS = [
    Mish,
    DynamicTanh,
    Snake,
    PolyNorm,
    AdaptiveNorm,
    CosineSimilarity,
    LogSumExp,
    Sparsemax,
    CumulativeGate,
]
