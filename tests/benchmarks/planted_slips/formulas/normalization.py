"""The normalisation layers."""

from math import prod


def normalize(s, centered=True):
    """Normalise `s.rows` over `s.axes`."""
    s.n = prod(s.rows.shape[axis] for axis in s.axes)
    s.mean = s.rows.mean(s.axes, keepdim=True) if centered else 0
    s.variance = (s.rows - s.mean).square().mean(s.axes, keepdim=True)
    s.std = (s.variance + s.op.epsilon).sqrt()
    s.normal = (s.rows - s.mean) / s.std


def affine(s, normal):
    offset = int(getattr(s.op, "zero_centered_scale", False))
    s.scaled = normal if s.scale is None else normal * (s.scale + offset)
    return s.scaled if s.bias is None else s.scaled + s.bias


def layer_norm(s, centered=True):
    axes = s.op.normalized_axes(s.x.ndim)
    s.axes = tuple(range(-len(axes), 0))
    s.rows = s.x.movedim(axes, s.axes)
    normalize(s, centered)
    s.y = affine(s, s.normal).movedim(s.axes, axes)


def rms_norm(s):
    layer_norm(s, centered=False)


def group_norm(s):
    channels = 1 if s.op.channels_first else -1
    x = s.x.movedim(channels, -1)
    s.rows = x.unflatten(-1, (s.op.groups, x.shape[-1] // s.op.groups))
    s.axes = (*range(1, x.ndim - 1), -1)
    normalize(s)
    s.y = affine(s, s.normal.flatten(-2)).movedim(-1, channels)


def batch_norm(s):
    op, channels = s.op, 1 if s.op.channels_first else -1
    s.rows, s.axes = s.x.movedim(channels, -1), tuple(range(s.x.ndim - 1))
    if s.training and not op.use_running_stats:
        normalize(s)
        s.decay = op.decay
        s.tracked = s.variance.detach().flatten() * (s.n / max(s.n - 1, 1) if op.unbiased else 1)
        s.next_mean = s.decay * s.running_mean + (1 - s.decay) * s.mean.detach().flatten()
        s.next_variance = s.decay * s.running_variance + (1 - s.decay) * s.tracked
    else:
        s.fixed = (s.rows - s.running_mean) / (s.running_variance + op.epsilon).sqrt()
        s.normal, s.next_mean, s.next_variance = s.fixed, s.running_mean, s.running_variance
    s.y = affine(s, s.normal).movedim(-1, channels)


LAYERS = {formula.__name__: formula for formula in (layer_norm, rms_norm, group_norm, batch_norm)}
