"""Products, solves, gathers and scatters."""

import torch
import torch.nn.functional as F

from .kernels import Op, in_float32, integers, total, whole_tiles


class PairwiseDistance(Op):
    inputs = {"a": (7, 19), "b": (18, 19)}
    bugs = ("epsilon in the root", "da misses the tail", "dy strides ignored")
    other = in_float32(torch.cdist)

    def reference(a, b):
        return (a[:, None] - b).square().sum(-1).sqrt()

    def manual(bug, a, b):
        squares = total(a * a) + total(b * b).T - 2 * a @ b.T

        def backward(dy, y):
            w = dy / y
            seen = whole_tiles(w, only_if=bug == "da misses the tail")
            return total(seen) * a - seen @ b, total(w.T) * b - w.T @ a

        return (squares + (1e-2 if bug == "epsilon in the root" else 0)).sqrt(), backward


class ScatterMean(Op):
    """Of 8 groups, the last is empty."""

    inputs = {"x": (35, 9), "group": integers(7, 35)}
    bugs = ("count starts at one", "count misses the tail", "epsilon in the count")

    def reference(x, group):
        sums = x.new_zeros(8, 9).index_add(0, group, x)
        return sums / torch.bincount(group, minlength=8).clamp(min=1)[:, None]

    def other(x, group):
        index = group[:, None].expand_as(x)
        return x.new_zeros(8, 9).scatter_reduce(0, index, x, "mean", include_self=False)

    def manual(bug, x, group):
        hot = F.one_hot(group, 8).T.to(x.dtype)
        count = total(whole_tiles(hot, only_if=bug == "count misses the tail"))
        extra = {"count starts at one": 1, "epsilon in the count": 1e-3}.get(bug, 0)
        count = (count + extra).clamp(min=1)
        return hot @ x / count, lambda dy, y: ((dy / count)[group], None)


class LowRankAdapter(Op):
    inputs = {"x": (19, 18), "w": (18, 9), "a": (18, 2), "b": (2, 9)}
    bugs = ("dx leaves out the adapter", "da not scaled", "stale buffer")

    def reference(x, w, a, b):
        return x @ w + 0.125 * (x @ a @ b)

    def other(x, w, a, b):
        return x @ torch.addmm(w, a, b, alpha=0.125)

    def manual(bug, x, w, a, b):
        low = x @ a

        def backward(dy, y):
            dlow = 0.125 * dy @ b.T
            dx = dy @ w.T + (0 if bug == "dx leaves out the adapter" else dlow @ a.T)
            da = x.T @ (dy @ b.T if bug == "da not scaled" else dlow)
            return dx, x.T @ dy, da, 0.125 * low.T @ dy

        return x @ w + 0.125 * low @ b, backward


class Sinkhorn(Op):
    inputs = {"x": (3, 5, 5)}
    bugs = ("one round short", "backward skips the first round", "epsilon in the sums")

    def reference(x):
        p = x.exp()
        for axis in (-1, -2) * 3:
            p = p / p.sum(axis, keepdim=True)
        return p

    def other(x):
        for axis in (-1, -2) * 3:
            x = x.log_softmax(axis)
        return x.exp()

    def manual(bug, x):
        p, steps = x.exp(), []
        for axis in (-1, -2) * (2 if bug == "one round short" else 3):
            p = p / (p.sum(axis, keepdim=True) + (1e-4 if bug == "epsilon in the sums" else 0))
            steps.append((axis, p))

        def backward(dy, y):
            dlog = dy * y
            for axis, p in steps[2 if bug == "backward skips the first round" else 0 :][::-1]:
                dlog = dlog - p * dlog.sum(axis, keepdim=True)
            return [dlog]

        return p, backward


class RidgeSolve(Op):
    """Solve (a a^T + 4) y = b. PyTorch has no 16-bit Cholesky on a CPU."""

    inputs = {"a": (7, 19), "b": (7, 3)}
    bugs = ("da not symmetrised", "jitter on the diagonal", "Gram matrix misses the tail")
    eager = False

    def reference(a, b):
        return torch.cholesky_solve(b, torch.linalg.cholesky(a @ a.T + 4 * torch.eye(7)))

    @in_float32
    def other(a, b):
        return torch.linalg.solve(a @ a.T + 4 * torch.eye(7), b)

    def manual(bug, a, b):
        gram = whole_tiles(a, only_if=bug == "Gram matrix misses the tail") @ a.T
        ridge = 4.001 if bug == "jitter on the diagonal" else 4
        inverse = torch.linalg.inv(gram + ridge * torch.eye(7))

        def backward(dy, y):
            db = inverse @ dy
            dgram = -db @ y.T
            return (dgram + (dgram if bug == "da not symmetrised" else dgram.T)) @ a, db

        return inverse @ b, backward


class GridSample(Op):
    """Linear interpolation along one axis, with zeros outside it."""

    inputs = {"table": (3, 5), "at": (35,)}
    bugs = ("border repeated", "index truncated towards zero", "colliding writes lost")

    def reference(table, at):
        return table @ (1 - (at + 2 - torch.arange(5)[:, None]).abs()).relu()

    @in_float32
    def other(table, at):
        grid = torch.stack([at / 2, torch.zeros_like(at)], -1)[None, None]
        return F.grid_sample(table[None, :, None], grid, align_corners=True)[0, :, 0]

    def manual(bug, table, at):
        left = (at + 2).trunc() if bug == "index truncated towards zero" else (at + 2).floor()
        index = torch.stack([left, left + 1]).long()
        inside = ((index >= 0) & (index < 5)) | (bug == "border repeated")
        index, part = index.clamp(0, 4), at + 2 - left
        weights, values = torch.stack([1 - part, part]) * inside, table[:, index] * inside

        def backward(dy, y):
            where = (torch.arange(3)[:, None, None], index)
            add = bug != "colliding writes lost"
            dtable = torch.zeros_like(table).index_put(where, dy[:, None] * weights, add)
            return dtable, (dy * (values[:, 1] - values[:, 0])).sum(0)

        return (values * weights).sum(1), backward


OPS = [PairwiseDistance, ScatterMean, LowRankAdapter, Sinkhorn, RidgeSolve, GridSample]
