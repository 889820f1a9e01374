"""Losses."""

import math

import torch
import torch.nn.functional as F

from .kernels import Op, in_float32, integers, total, whole_tiles


class FocalLoss(Op):
    inputs = {"x": (5, 67), "label": integers(2, 5, 67).bool()}
    bugs = ("weight held constant", "loss misses the tail", "probability clamped at 0.01")

    def reference(x, label):
        p = torch.sigmoid(torch.where(label, x, -x))
        return (-((1 - p) ** 2) * F.logsigmoid(torch.where(label, x, -x))).mean()

    def other(x, label):
        entropy = F.binary_cross_entropy_with_logits(x, label.to(x.dtype), reduction="none")
        return (torch.expm1(-entropy) ** 2 * entropy).mean()

    def manual(bug, x, label):
        sign = 2 * label - 1
        p, log_p = torch.sigmoid(sign * x), F.logsigmoid(sign * x)
        if bug == "probability clamped at 0.01":
            log_p = log_p.clamp(min=math.log(0.01))

        def backward(dy, y):
            through_weight = 0 if bug == "weight held constant" else 2 * p * log_p
            return dy * sign * (1 - p) ** 2 * (through_weight - (1 - p)) / x.numel(), None

        terms = -((1 - p) ** 2) * log_p
        return whole_tiles(terms, only_if=bug == "loss misses the tail").mean(), backward


class PreferenceLoss(Op):
    """DPO with label smoothing, from each token's log-ratio."""

    inputs = {"chosen": (5, 35), "rejected": (5, 35), "mask": integers(5, 5, 35) > 0}
    bugs = ("smoothing left out of backward", "mask left out of backward", "last token dropped")

    def reference(chosen, rejected, mask):
        z = 0.1 * ((chosen * mask).sum(-1) - (rejected * mask).sum(-1))
        return (-0.95 * F.logsigmoid(z) - 0.05 * F.logsigmoid(-z)).mean()

    def other(chosen, rejected, mask):
        z = 0.1 * (chosen - rejected).masked_fill(~mask, 0).sum(-1)
        return F.binary_cross_entropy_with_logits(z, torch.full_like(z, 0.95))

    def manual(bug, chosen, rejected, mask):
        tokens = -1 if bug == "last token dropped" else None
        z = 0.1 * total(((chosen - rejected) * mask)[:, :tokens])

        def backward(dy, y):
            dz = z.sigmoid() - (1 if bug == "smoothing left out of backward" else 0.95)
            d = dy * 0.1 * dz / len(z) * (mask | (bug == "mask left out of backward"))
            return d, -d, None

        return (F.softplus(z) - 0.95 * z).mean(), backward


class JensenShannon(Op):
    inputs = {"a": (5, 67), "b": (5, 67)}
    bugs = ("epsilon in the logarithm", "softmax's term dropped", "stale buffer")

    def reference(a, b):
        p, q = a.softmax(-1), b.softmax(-1)
        log_m = ((p + q) / 2).log()
        return (p * (a.log_softmax(-1) - log_m) + q * (b.log_softmax(-1) - log_m)).sum(-1) / 2

    @in_float32
    def other(a, b):
        p, q = a.log_softmax(-1), b.log_softmax(-1)
        m = torch.logaddexp(p, q) - math.log(2)
        return sum(F.kl_div(m, t, reduction="none", log_target=True) for t in (p, q)).sum(-1) / 2

    def manual(bug, a, b):
        log_p = torch.stack([a, b]).log_softmax(-1)
        p = log_p.exp()
        ratio = log_p - (p.mean(0) + (1e-4 if bug == "epsilon in the logarithm" else 0)).log()

        def backward(dy, y):
            centre = 0 if bug == "softmax's term dropped" else total(p * ratio)
            return dy[:, None] * p * (ratio - centre) / 2

        return (p * ratio).sum(-1).mean(0), backward


class ZLoss(Op):
    """Cross-entropy with a penalty on the log-partition. Class 0 is padding."""

    inputs = {"x": (9, 67), "target": torch.tensor([3, 66, 0, 17, 64, 1, 40, 40, 31])}
    bugs = ("penalty left out of backward", "padding counted", "padding penalised")

    def reference(x, target):
        z = x.logsumexp(-1)
        losses = z - x.gather(1, target[:, None])[:, 0] + 1e-2 * z**2
        return (losses * (target != 0)).sum() / (target != 0).sum()

    @in_float32
    def other(x, target):
        penalty = x[target != 0].logsumexp(-1).square().mean()
        return F.cross_entropy(x, target, ignore_index=0) + 1e-2 * penalty

    def manual(bug, x, target):
        z, kept = x.logsumexp(-1, keepdim=True), target[:, None] != 0
        count = len(x) if bug == "padding counted" else kept.sum()
        penalised = kept | (bug == "padding penalised")
        hot = F.one_hot(target, x.shape[-1])

        def backward(dy, y):
            dz = kept + (0 if bug == "penalty left out of backward" else 2e-2 * z * penalised)
            return dy * ((x - z).exp() * dz - hot * kept) / count, None

        return ((z - total(x * hot)) * kept + 1e-2 * z * z * penalised).sum() / count, backward


class ChainPartition(Op):
    """The log-partition of a linear-chain CRF."""

    inputs = {"emit": (9, 5), "move": (5, 5)}
    bugs = ("dmove transposed", "dmove misses the last step", "first emission dropped")

    def reference(emit, move):
        alpha = emit[0]
        for scores in emit[1:]:
            alpha = (alpha[:, None] + move).logsumexp(0) + scores
        return alpha.logsumexp(0)

    @in_float32
    def other(emit, move):
        alpha, log_scale = emit[0].exp(), 0
        for scores in emit[1:]:
            log_scale = log_scale + alpha.sum().log()
            alpha = (alpha / alpha.sum()) @ move.exp() * scores.exp()
        return log_scale + alpha.sum().log()

    def manual(bug, emit, move):
        alpha, beta = [emit[0] * (bug != "first emission dropped")], [torch.zeros_like(emit[0])]
        for t in range(1, len(emit)):
            alpha.append((alpha[-1][:, None] + move).logsumexp(0) + emit[t])
            beta.append((move + emit[-t] + beta[-1]).logsumexp(1))
        alpha, beta = torch.stack(alpha), torch.stack(beta[::-1])
        z = alpha[-1].logsumexp(0)

        def backward(dy, y):
            pairs = (alpha[:-1, :, None] + move + (emit + beta)[1:, None] - z).exp()
            dmove = dy * pairs[: -1 if bug == "dmove misses the last step" else None].sum(0)
            return dy * (alpha + beta - z).exp(), dmove.T if bug == "dmove transposed" else dmove

        return z, backward


OPS = [FocalLoss, PreferenceLoss, JensenShannon, ZLoss, ChainPartition]
