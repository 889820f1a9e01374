"""Four ways to judge a kernel. Each returns whether the kernel passes in a dtype."""

import torch

import backproof.torch


def check(op, kernel, dtype, seed):
    try:
        backproof.torch.check(
            kernel, reference=op.reference, inputs=op.inputs, dtypes=dtype, seed=seed
        )
    except AssertionError:
        return False
    return True


def assert_close(op, kernel, dtype, seed):
    """With its defaults, against the float64 reference rounded to the dtype."""
    actual = _passes(kernel, op, dtype, seed)
    exact = _passes(op.reference, op, dtype, seed, torch.float64)
    try:
        torch.testing.assert_close(actual, [x.to(getattr(torch, dtype)) for x in exact])
    except AssertionError:
        return False
    return True


def twice_the_reference(op, kernel, dtype, seed):
    """FlashAttention's rule: at most twice the largest error of the reference in the same dtype."""
    actual = _passes(kernel, op, dtype, seed)
    exact = _passes(op.reference, op, dtype, seed, torch.float64)
    plain = _passes(op.reference, op, dtype, seed, None if op.eager else torch.float32)
    return all(
        bool((a - e).abs().max() <= 2 * (p.to(a.dtype) - e).abs().max())
        for a, p, e in zip(actual, plain, exact, strict=True)
    )


def gradcheck(op, kernel, dtype, seed):
    """With its defaults. It needs float64, which every kernel here also takes."""
    inputs = _inputs(op, dtype, seed, torch.float64)
    return torch.autograd.gradcheck(kernel, inputs, raise_exception=False)


def _inputs(op, dtype, seed, computed_in):
    torch.manual_seed(seed)
    drawn = [torch.randn(x) if isinstance(x, tuple) else x.clone() for x in op.inputs.values()]
    return [
        x.to(getattr(torch, dtype)).to(computed_in).requires_grad_() if x.is_floating_point() else x
        for x in drawn
    ]


def _passes(function, op, dtype, seed, computed_in=None):
    """The output and the gradients, on data that are exact in `dtype`."""
    inputs = _inputs(op, dtype, seed, computed_in or getattr(torch, dtype))
    y = function(*inputs)
    dy = torch.randn(y.shape).to(getattr(torch, dtype)).to(y.dtype)
    return [y.detach(), *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], dy)]
