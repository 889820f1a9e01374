"""Convolution, pooling and resizing. `s.image` is the input with its channels first."""

import torch
from torch.nn import functional

from backproof.system.errors import Unsupported

from .layers import finish


def pad(x, pads, mode="zeros", value=None):
    amounts = [amount for pair in pads[::-1] for amount in pair]
    return functional.pad(x, amounts, mode.replace("zeros", "constant"), value)


def start(s):
    s.channel_axis = 1 if s.op.channels_first else -1
    s.image = s.x.movedim(s.channel_axis, 1)
    s.sizes = tuple(s.image.shape[2:])


def slide(s, x, kernel, dilation=None, kind="conv"):
    """PyTorch's convolution, with the channels of its result last."""
    op, function = s.op, getattr(functional, f"{kind}{len(s.sizes)}d")
    weight = kernel.movedim((-1, -2), (0, 1)).clone(memory_format=torch.contiguous_format)
    y = function(x, weight, stride=op.strides, dilation=dilation or op.dilation, groups=op.groups)
    return y.movedim(1, -1)


def conv(s):
    start(s)
    s.pads = s.op.pads(s.sizes)
    s.padded = pad(s.image, s.pads, s.op.padding_mode)
    s.product = slide(s, s.padded, s.kernel)
    finish(s)
    s.y = s.y.movedim(-1, s.channel_axis)


def conv_transpose(s):
    start(s)
    s.crops = s.op.crops(s.sizes)
    full = slide(s, s.image, s.kernel, kind="conv_transpose").movedim(-1, 1)
    for axis, n in enumerate(s.op.output_sizes(s.sizes)):
        before = s.crops[axis][0]
        full = pad(full.movedim(axis + 2, -1), [(n, n + before)])
        full = full.narrow(-1, n + before, n).movedim(-1, axis + 2)
    s.product = full.movedim(1, -1)
    finish(s)
    s.y = s.y.movedim(-1, s.channel_axis)


def windows(s, x, padding, overhang):
    """Each window's elements on a last axis, with these values outside the input."""
    op = s.op
    if not op.kernel_size:
        return x.flatten(2)[:, :, *[None] * len(s.sizes)]
    x = pad(x, op.pads(s.sizes), value=padding)
    x = pad(x, [(0, more) for more in op.overhangs(s.sizes)], value=overhang)
    for axis, (k, stride) in enumerate(zip(op.kernel_size, op.strides, strict=True), 2):
        x = x.unfold(axis, k, stride)
    return x.flatten(-len(s.sizes))


def pool(s):
    start(s)
    if s.op.mode == "max":
        s.fill = -torch.inf
        s.windows = windows(s, s.image, s.fill, -torch.inf)
        s.maximum = s.windows.amax(-1) if s.op.ties == "shared" else s.windows.max(-1).values
        y = s.maximum
    else:
        s.ones = s.x.new_ones(1, 1, *s.sizes)
        s.sums = windows(s, s.image, 0, 0).sum(-1)
        s.count = windows(s, s.ones, int(s.op.count_include_pad), 0).sum(-1)
        s.average = s.sums / s.count
        y = s.average
    s.y = y.movedim(1, s.channel_axis)


def sources(coordinates, n, size):
    """Where each of `size` outputs lies among `n` inputs."""
    i = torch.arange(size, dtype=torch.float64)
    if coordinates == "align_corners":
        return i * (n - 1) / max(size - 1, 1)
    return (i + 0.5) * n / size - 0.5 if coordinates == "half_pixel" else i * n / size


def blend(x, position):
    """Interpolate the last axis, and extrapolate before its start."""
    low = position.long().clamp(0, x.shape[-1] - 1)
    high, share = (low + 1).clamp(max=x.shape[-1] - 1), (position - low).to(x.dtype)
    return x[..., low] * (1 - share) + x[..., high] * share


def resize(s):
    start(s)
    op, y = s.op, s.image
    if (op.mode, op.coordinates) == ("nearest", "align_corners"):
        raise Unsupported("interpolate has no nearest mode with aligned corners")
    for axis, size in enumerate(op.size, 2):
        s.n, s.size, s.line = y.shape[axis], size, y.movedim(axis, -1)
        s.source = sources(op.coordinates, s.n, s.size)
        if op.mode == "nearest":
            s.index = (s.source + 0.5 * (op.coordinates == "half_pixel")).long()
            s.picked = s.line[..., s.index.clamp(max=s.n - 1)]
            y = s.picked.movedim(-1, axis)
        else:
            s.position = s.source.clamp(min=0)
            s.blended = blend(s.line, s.position)
            y = s.blended.movedim(-1, axis)
    s.y = y.movedim(1, s.channel_axis)


LAYERS = {formula.__name__: formula for formula in (conv, conv_transpose, pool, resize)}
