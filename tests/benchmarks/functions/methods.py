"""Four ways to judge a kernel. Each gives its verdict in each dtype."""

import re

import torch

import backproof.torch


def check(op, kernel, dtypes, seed):
    """One call serves every dtype, and its message names those that do not pass."""
    message = ""
    try:
        backproof.torch.check(
            kernel, reference=op.reference, inputs=op.inputs, dtypes=dtypes, seed=seed
        )
    except (AssertionError, backproof.BackproofError) as error:
        message = str(error)
        if not re.search("it fails in|cannot be judged in", message):
            raise
    failed = "".join(re.findall("it fails in (.*)", message)).split(", ")
    refused = re.findall(r"cannot be judged in (\w+)", message)
    return {d: "failed" if d in failed else "refused" if d in refused else "passed" for d in dtypes}


def in_each_dtype(passes):
    def method(op, kernel, dtypes, seed):
        return {d: "passed" if passes(op, kernel, d, seed) else "failed" for d in dtypes}

    return method


@in_each_dtype
def assert_close(op, kernel, dtype, seed):
    """With its defaults, against the float64 reference rounded to the dtype."""
    actual = _passes(kernel, op, dtype, seed)
    exact = _passes(op.reference, op, dtype, seed, torch.float64)
    try:
        torch.testing.assert_close(actual, [x.to(getattr(torch, dtype)) for x in exact])
    except AssertionError:
        return False
    return True


@in_each_dtype
def twice_the_reference(op, kernel, dtype, seed):
    """FlashAttention's rule: at most twice the largest error of the reference in the same dtype."""
    actual = _passes(kernel, op, dtype, seed)
    exact = _passes(op.reference, op, dtype, seed, torch.float64)
    plain = _passes(op.reference, op, dtype, seed, None if op.eager else torch.float32)
    return all(
        bool((a - e).abs().max() <= 2 * (p.to(a.dtype) - e).abs().max())
        for a, p, e in zip(actual, plain, exact, strict=True)
    )


@in_each_dtype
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
