"""What a bug is, and the means by which it changes a formula's values or gradients."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch


class Bug(NamedTuple):
    name: str
    batch: str
    truth: str
    globs: tuple[str, ...]
    targets: tuple[str, ...]
    """The ops, optimizers or losses that have it."""
    slips: Mapping[str, Callable]
    """What replaces each named value of their formula."""


def planter(bugs, targets, *globs):
    """A function that adds to `bugs` a bug of `targets`. The globs default to their families."""
    targets = tuple(targets.split())
    globs = globs or tuple(f"{target}/*" for target in targets)

    def plant(batch, name, truth, /, **slips):
        bugs.append(Bug(name, batch, truth, globs, targets, slips))

    return plant


class Scope:
    """A formula's variables. A slip runs when its name is assigned, and sees the right value."""

    def __init__(self, slips, /, **given):
        vars(self).update(given, slips=slips)
        for name, value in given.items():
            setattr(self, name, value)

    def __setattr__(self, name, value):
        vars(self)[name] = value
        if name in self.slips and value is not None:
            vars(self)[name] = self.slips[name](self)


class _Reroute(torch.autograd.Function):
    @staticmethod
    def forward(context, value, surrogate, change):
        context.change = change
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        return None, context.change(gradient), None


def backward_as(value, surrogate):
    """`value` in the forward pass, and `surrogate` in the backward pass."""
    return _Reroute.apply(value.detach(), surrogate, lambda gradient: gradient)


def on_gradient(value, change):
    """`value`, whose gradient passes through `change`."""
    return _Reroute.apply(value.detach(), value, change)


def with_slope(y, x, slope):
    """`y`, an elementwise function of `x`, whose derivative is taken to be `slope`."""
    return backward_as(y, x * slope.detach())


def gradient_only(x):
    """Zeros, through which `x` gets a gradient."""
    return backward_as(torch.zeros_like(x), x)
