"""What the study needs to know of an op, and the kernels that it makes from that."""

import functools

import torch

TILE = 16


class Op:
    """`inputs` are those of `check`, and `bugs` names three.

    reference(*inputs)     plain PyTorch; run in the dtype under test, it is the `eager` kernel
    other(*inputs)         the framework's fused op, or another algorithm
    manual(bug, *inputs)   y and backward(dy, saved y), both derived by hand

    `manual` plants the op's own bugs. `hand_written` plants those of memory, which suit any op.
    """

    eager = True

    @classmethod
    def right(cls):
        kernels = {"manual": hand_written(cls.manual, None), "other": cls.other}
        return kernels | ({"eager": cls.reference} if cls.eager else {})

    @classmethod
    def wrong(cls):
        return {bug: hand_written(cls.manual, bug) for bug in cls.bugs}


MEMORY_BUGS = ("input strides ignored", "dy strides ignored", "stale buffer", "dy overwritten")


def hand_written(manual, bug):
    """A kernel that computes in float32 and gives its backward pass the rounded output."""
    buffer = {}

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            dtype = inputs[0].dtype
            if bug == "input strides ignored":
                inputs = map(as_if_contiguous, inputs)
            y, ctx.passes = manual(bug, *map(widen, inputs))
            buffer["passes"] = ctx.passes
            y = y.to(dtype, copy=True)
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, dy):
            backward = buffer["passes"] if bug == "stale buffer" else ctx.passes
            read = as_if_contiguous(dy) if bug == "dy strides ignored" else dy
            gradients = backward(widen(read), widen(*ctx.saved_tensors))
            if bug == "dy overwritten" and dy.is_contiguous():
                dy.copy_(gradients[0])
            return tuple(None if g is None else g.to(dy.dtype) for g in gradients)

    return Kernel.apply


def widen(x):
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def in_float32(function):
    @functools.wraps(function)
    def kernel(*inputs):
        return function(*map(widen, inputs)).to(inputs[0].dtype)

    return kernel


def as_if_contiguous(x):
    """What a kernel reads from the bare pointer, or zeros where that runs past the storage."""
    stored = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    flat = x.as_strided((min(stored, x.numel()),), (1,))
    return torch.cat([flat, flat.new_zeros(x.numel() - len(flat))]).view(x.shape)


def whole_tiles(x, axis=-1, *, only_if):
    """Zeros in place of the last, partial tile."""
    if not only_if:
        return x
    size = x.shape[axis]
    return x.index_fill(axis, torch.arange(size - size % TILE, size), 0)


def total(x):
    return x.sum(-1, keepdim=True)


def mean(x):
    return x.mean(-1, keepdim=True)


def integers(high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(0))
