"""A backend that accepts an option and ignores it gives wrong numbers or shapes in some golden."""

from itertools import product

import numpy as np
import pytest
from msgspec import NODEFAULT
from msgspec.structs import fields, replace

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.convolution import ConvTranspose
from backproof.faults.injection import misreading
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.plan import plan
from backproof.ops import OPS, OPTIMIZERS
from backproof.system.errors import InvalidCase

DECLARED = OPS | OPTIMIZERS
OPTIONS = {(kind, field.name): field for kind, op in DECLARED.items() for field in fields(op)}

NO_EFFECT = {
    # By definition `sparse` changes no number: it says how a gradient is held on its way.
    *((kind, "sparse") for kind in ("embedding", "hsigmoid")),
    # The equations of these rules have no `t`.
    *((kind, "initial_step") for kind in ("sgd", "lion", "rmsprop", "adagrad", "adadelta")),
}

# These say only which arrays there are, or what shapes they have. A backend can as well read that
# off the arrays.
SHAPE_ONLY = {
    *((kind, "units") for kind in ("dense", "weightnorm_dense", "lstm", "gru")),
    *((kind, "bias") for kind in ("dense", "weightnorm_dense", "hsigmoid")),
    *product(("conv", "conv_transpose"), ("filters", "kernel_size", "bias")),
    ("hsigmoid", "tree"),
    ("row_conv", "context"),
    ("embedding", "rows"),
    ("embedding", "units"),
    *(("biaffine", name) for name in ("units", "x_bias", "other_bias")),
    ("dropout", "shared_axes"),
}


class ReadAsChannelsLast(ConvTranspose):
    """Takes its sizes from the option, and still reads the memory of `x` with channels last."""

    def forward(self, inputs, weights, training):
        x = inputs["x"]
        if self.op.channels_first:
            x = np.moveaxis(x.reshape(len(x), *x.shape[2:], x.shape[1]), -1, 1)
        return super().forward({"x": x}, weights, training)


class LayoutIgnored(NumpyBackend):
    ops = {**NumpyBackend.ops, "conv_transpose": ReadAsChannelsLast}


# With the option at its default, no golden's `x` would fit the kernel, and NumPy would raise.
IGNORING = {("conv_transpose", "channels_first"): LayoutIgnored}


def ignored(field, value):
    """The option's default or, if it has none, another value."""
    if field.name in ("strides", "dilation"):
        return (1,) * len(value)
    if field.default is not NODEFAULT:
        return field.default
    if isinstance(value, tuple):
        return value[::-1]
    return value + 1 if isinstance(value, int) else value / 2


def setting(goldens, kind, name):
    """The goldens in which the option is set to something that a backend could ignore."""
    for golden in goldens:
        case = golden.case
        uses = [node.options for node in case.nodes if node.op == kind]
        if case.optimizer and case.optimizer.kind == kind:
            uses.append(case.optimizer.options)
        if any(options[name] != ignored(OPTIONS[kind, name], options[name]) for options in uses):
            yield golden


@pytest.mark.parametrize(("kind", "name"), sorted(OPTIONS.keys() - NO_EFFECT - SHAPE_ONLY))
def test_ignoring_an_option_fails_a_golden(kind, name, goldens):
    misread = misreading(
        DECLARED[kind],
        lambda op: type(op) is DECLARED[kind],
        lambda op: {name: ignored(OPTIONS[kind, name], getattr(op, name))},
    )
    ignoring = IGNORING.get((kind, name), misread["backend"])()
    # A `y` of the wrong shape makes the backward pass raise, which would prove nothing.
    for scope in ("training", "forward"):
        ignoring.scope = scope
        for golden in setting(goldens, kind, name):
            done = replay(ignoring, golden.case, "float32")
            if judge(golden, done, "float32", scope).status == "fail":
                return
    pytest.fail(f"no golden shows wrong numbers or shapes when {kind} ignores {name}")


@pytest.mark.parametrize(("kind", "name"), sorted(SHAPE_ONLY))
def test_an_option_that_only_gives_a_shape_is_held_to_the_arrays(kind, name, goldens):
    def changed(node):
        value = ignored(OPTIONS[kind, name], node.options[name])
        return replace(node, options=node.options | {name: value})

    refusals = []
    for case in (golden.case for golden in setting(goldens, kind, name)):
        try:
            plan(replace(case, nodes=tuple(changed(n) if n.op == kind else n for n in case.nodes)))
        except InvalidCase as refusal:
            refusals.append(str(refusal))
    assert any("has shape" in refusal or "is missing" in refusal for refusal in refusals), refusals
