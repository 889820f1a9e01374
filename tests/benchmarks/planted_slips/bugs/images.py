"""Bugs of convolution, pooling and resizing."""

import torch

from ..formulas.images import blend, pad, slide, sources, windows
from ..slips import backward_as, on_gradient, planter

BUGS = []
conv, conv_transpose, pool, resize = (
    planter(BUGS, op) for op in ("conv", "conv_transpose", "pool", "resize")
)


def unflipped(s):
    flipped = s.kernel.detach().flip(tuple(range(len(s.sizes))))
    return backward_as(
        s.product, slide(s, s.padded.detach(), s.kernel) + slide(s, s.padded, flipped)
    )


def undilated(s):
    tight = slide(s, s.padded.detach(), s.kernel, dilation=1)[tuple(map(slice, s.product.shape))]
    return backward_as(s.product, tight + slide(s, s.padded, s.kernel.detach()))


def symmetric(s):
    if s.op.padding_mode != "reflect":
        return s.padded
    x = s.image
    for axis, (n, (before, after)) in enumerate(zip(s.sizes, s.pads, strict=True), 2):
        index = torch.tensor([*range(before)[::-1], *range(n), *range(n - after, n)[::-1]])
        x = x.index_select(axis, index)
    return x


def interleaved_groups(s):
    return (
        s.image.unflatten(1, (s.image.shape[1] // s.op.groups, s.op.groups))
        .transpose(1, 2)
        .flatten(1, 2)
    )


def every_tie(s):
    tied = s.windows == s.maximum[..., None]
    return backward_as(s.maximum, s.windows.masked_fill(~tied, 0).sum(-1))


def last_reader(s):
    last = torch.cat([s.index[1:] != s.index[:-1], torch.tensor([True])])
    return on_gradient(s.picked, lambda g: g * last)


conv(
    "a",
    "conv-same-extra-before",
    "same puts an odd total's extra padding before the input instead of after it.",
    pads=lambda s: [pair[::-1] for pair in s.pads] if s.op.padding == "same" else s.pads,
)
conv(
    "b",
    "conv-reflect-repeats-edge",
    "reflect pads a b c with b a before it (repeating the edge, likewise after) instead of c b.",
    padded=symmetric,
)
conv(
    "a",
    "conv-input-gradient-flipped",
    "The input's gradient uses the kernel reversed along its spatial axes instead of as it is.",
    product=unflipped,
)
conv(
    "b",
    "conv-kernel-gradient-undilated",
    "The kernel's gradient reads the input at i * stride + k instead of i * stride + k * dilation.",
    product=undilated,
)
conv(
    "a",
    "conv-padding-gradient-cropped",
    "The gradient of reflect, replicate and circular padding is dropped instead of added to the "
    "elements that it copies.",
    padded=lambda s: backward_as(s.padded, pad(s.image, s.pads)),
)
conv(
    "b",
    "conv-interleaved-groups",
    "Group g reads the input channels g, g + groups, ... instead of a consecutive block.",
    image=interleaved_groups,
)
conv_transpose(
    "a",
    "conv-transpose-bias-gradient-mean",
    "The bias's gradient is the mean over the batch instead of the sum.",
    bias=lambda s: on_gradient(s.bias, lambda g: g / max(len(s.x), 1)),
)
conv_transpose(
    "b",
    "conv-transpose-flipped-kernel",
    "Both passes use the kernel reversed along its spatial axes instead of as it is.",
    kernel=lambda s: s.kernel.flip(tuple(range(s.kernel.ndim - 2))),
)

pool(
    "a",
    "pool-overhang-counted",
    "With ceil_mode and count_include_pad, the average divides by the whole window instead of "
    "leaving out what hangs over the padding's end.",
    count=lambda s: windows(s, s.ones, 1, 1).sum(-1) if s.op.count_include_pad else s.count,
)
pool("b", "pool-zero-padding-wins", "Max pooling pads with 0 instead of -inf.", fill=lambda s: 0)
pool(
    "a",
    "pool-every-tie-gets-all",
    "Every position that holds a window's maximum gets the whole gradient instead of the first "
    "alone, or a share.",
    maximum=every_tie,
)
pool(
    "b",
    "pool-gradient-over-window",
    "The average's backward pass divides by the window's full size instead of the count that the "
    "forward pass used.",
    average=lambda s: backward_as(s.average, s.sums / windows(s, s.ones, 1, 1).sum(-1)),
)

resize(
    "a",
    "resize-extrapolates-edge",
    "Linear half_pixel resizing extrapolates at a negative source coordinate instead of clamping "
    "it to 0.",
    position=lambda s: s.source,
)
resize(
    "b",
    "resize-nearest-rounds",
    "Nearest asymmetric resizing reads floor(i * n / size + 0.5) instead of floor(i * n / size).",
    index=lambda s: (s.source + 0.5).long(),
)
resize(
    "b",
    "resize-gradient-unaligned",
    "The backward pass of linear align_corners resizing uses half_pixel coordinates instead of "
    "aligned ones.",
    blended=lambda s: (
        backward_as(s.blended, blend(s.line, sources("half_pixel", s.n, s.size).clamp(min=0)))
        if s.op.coordinates == "align_corners"
        else s.blended
    ),
)
resize(
    "a",
    "resize-nearest-gradient-overwritten",
    "In nearest resizing, an input that several outputs copy gets the last one's gradient instead "
    "of the sum.",
    picked=last_reader,
)
