"""RMSNorm with a backward pass written by hand: the kernel that the README checks."""

import torch


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        r = (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        ctx.save_for_backward(x, w, r)
        return x * r * w

    @staticmethod
    def backward(ctx, dy):
        x, w, r = ctx.saved_tensors
        n, g = x * r, dy * w
        return r * (g - n * (g * n).mean(-1, keepdim=True)), (dy * n).sum(0)
