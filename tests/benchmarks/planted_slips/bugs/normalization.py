"""Bugs of the normalisation layers."""

from ..slips import backward_as, gradient_only, planter

BUGS = []
layer_norm, rms_norm, group_norm, batch_norm = (
    planter(BUGS, op) for op in ("layer_norm", "rms_norm", "group_norm", "batch_norm")
)


def scale_without_one(s):
    if s.scale is None or not s.op.zero_centered_scale:
        return s.scaled
    return backward_as(s.scaled, s.normal * s.scale)


def scale_gradient_from_input(s):
    if s.scale is None:
        return s.scaled
    return s.scaled + gradient_only(s.scale) * (s.rows - s.normal).detach()


def backward_of_batch(s):
    normal, std = s.fixed.detach(), (s.running_variance + s.op.epsilon).sqrt()
    through_mean = s.rows.mean(s.axes)
    through_variance = normal * (normal * s.rows).mean(s.axes)
    return backward_as(normal, (s.rows - through_mean - through_variance) / std)


layer_norm(
    "a",
    "layer-norm-unbiased",
    "The variance divides by n - 1 instead of n.",
    variance=lambda s: s.variance * s.n / max(s.n - 1, 1),
)
layer_norm(
    "b",
    "layer-norm-epsilon-outside",
    "The denominator is sqrt(variance) + epsilon instead of sqrt(variance + epsilon).",
    std=lambda s: s.variance.clamp(min=1e-30).sqrt() + s.op.epsilon,
)
layer_norm(
    "b",
    "layer-norm-constant-mean",
    "The input's gradient treats the mean as a constant instead of subtracting mean(dy * scale) / "
    "std.",
    mean=lambda s: s.mean.detach(),
)
rms_norm(
    "a",
    "rms-norm-gradient-without-one",
    "With zero_centered_scale, the input's gradient uses scale instead of 1 + scale.",
    scaled=scale_without_one,
)
rms_norm(
    "b",
    "rms-norm-scale-gradient-raw",
    "The scale's gradient sums dy * x instead of dy * x / rms.",
    scaled=scale_gradient_from_input,
)
group_norm(
    "a",
    "group-norm-one-pass-variance",
    "The variance is max(mean(x^2) - mean(x)^2, 0) in the working precision, which cancels, "
    "instead of mean((x - mean)^2).",
    variance=lambda s: backward_as(
        (s.rows.square().mean(s.axes, keepdim=True) - s.mean**2).clamp(min=0), s.variance
    ),
)
group_norm(
    "b",
    "group-norm-fixed-epsilon",
    "Epsilon is 1e-6 instead of the option's value.",
    std=lambda s: (s.variance + 1e-6).sqrt(),
)
batch_norm(
    "a",
    "batch-norm-frozen-gradient",
    "With running statistics in training, the input's gradient subtracts the batch terms mean(dy) "
    "and x_hat * mean(dy * x_hat) instead of only scaling dy.",
    fixed=backward_of_batch,
)
batch_norm(
    "b",
    "batch-norm-correction-by-batch",
    "With unbiased, the running variance is corrected by batch / (batch - 1) instead of n / (n - "
    "1) over all of a channel's elements.",
    tracked=lambda s: (
        s.variance.detach().flatten() * len(s.x) / max(len(s.x) - 1, 1)
        if s.op.unbiased
        else s.tracked
    ),
)
batch_norm(
    "a",
    "batch-norm-tracks-epsilon",
    "The running variance averages the batch's variance plus epsilon instead of the variance.",
    tracked=lambda s: s.tracked + s.op.epsilon,
)
