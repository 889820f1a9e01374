"""In each dtype, a backend that ignores an option or misreads its value fails some golden."""

from itertools import permutations, product
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import pytest
from msgspec import NODEFAULT
from msgspec.structs import fields, replace

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.convolution import ConvTranspose
from backproof.faults.injection import misreading
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.plan import plan
from backproof.ops import OPS, OPTIMIZERS
from backproof.system.errors import InvalidCase
from backproof.tensors.dtypes import EPS, HALF
from backproof.tensors.names import family_of, role_of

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
    *product(("layer_norm", "rms_norm", "group_norm", "batch_norm"), ("scale", "bias")),
    ("hsigmoid", "tree"),
    ("row_conv", "context"),
    ("embedding", "rows"),
    ("embedding", "units"),
    *(("biaffine", name) for name in ("units", "x_bias", "other_bias")),
    ("dropout", "shared_axes"),
    ("attention", "kv_heads"),
    *product(["linear_cross_entropy"], ("classes", "bias")),
    *product(["moe"], ("experts", "units")),
    *product(["selective_scan"], ("bias", "skip")),
}

# What no golden offered in a dtype shows, and why. docs/cases.md has the same list.
UNTESTED = {
    # The guard of 1e-6 moves a result past float16's tolerance only if the norm is below 3e-4.
    # The squares of such gradients underflow in float16, so right backends disagree on the norm.
    "float16": {(kind, "clip_guard") for kind in OPTIMIZERS},
}

# The two GELUs differ by under 5e-4, and a 16-bit kernel's `1 + erf` or `1 + tanh` errs by more.
ALIKE_IN_16_BITS = {"gelu", "gelu_tanh"}

# The second value has weights or slots that a case with the first lacks, so the arrays tell.
NEEDS_MORE_ARRAYS = {
    "biases": {(0, 1), (0, 2), (1, 2)},
    "direction": {("forward", "bidirectional"), ("reverse", "bidirectional")},
    "amsgrad": {("off", "raw"), ("off", "corrected")},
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


class AlwaysFactored(NumpyBackend):
    """Yields no slots, since it holds some that the case does not declare."""

    def read(self, options):
        return replace(options, min_factored_size=1)

    def run(self, case, dtype):
        for tensors in super().run(case, dtype):
            yield {name: value for name, value in tensors.items() if role_of(name) != "slot"}


# With the option at its default, no golden's `x` would fit the kernel, and NumPy would raise.
IGNORING = {("conv_transpose", "channels_first"): LayoutIgnored}

IGNORING["adafactor", "min_factored_size"] = AlwaysFactored


def ignored(field, value):
    """The option's default or, if it has none, another value."""
    if field.name in ("strides", "dilation"):
        return (1,) * len(value)
    if field.default is not NODEFAULT:
        return field.default
    if isinstance(value, tuple):
        return value[::-1]
    if isinstance(value, str):
        return next(other for other in named_values(field.type) if other != value)
    return value + 1 if isinstance(value, int) else value / 2


def named_values(hint):
    if get_origin(hint) is Literal:
        return get_args(hint)
    return tuple(value for part in get_args(hint) for value in named_values(part))


def confusions(kind, name):
    """Each named value of the option, with each other one that it could be read as."""
    pairs = permutations(named_values(get_type_hints(DECLARED[kind])[name]), 2)
    return [pair for pair in pairs if pair not in NEEDS_MORE_ARRAYS.get(name, ())]


def values_in(case, kind, name):
    uses = [node.options for node in case.nodes if node.op == kind]
    if case.optimizer and case.optimizer.kind == kind:
        uses.append(case.optimizer.options)
    return [options[name] for options in uses]


def setting(goldens, kind, name):
    """The goldens in which the option is set to something that a backend could ignore."""
    field = OPTIONS[kind, name]
    return [
        g for g in goldens if any(v != ignored(field, v) for v in values_in(g.case, kind, name))
    ]


def ignoring(kind, name):
    misread = misreading(
        DECLARED[kind],
        lambda op: type(op) is DECLARED[kind],
        lambda op: {name: ignored(OPTIONS[kind, name], getattr(op, name))},
    )
    return IGNORING.get((kind, name), misread["backend"])()


def confusing(kind, name, value, other):
    def affected(op):
        return type(op) is DECLARED[kind] and getattr(op, name) == value

    return misreading(DECLARED[kind], affected, {name: other})["backend"]()


def caught(backend, goldens, dtype):
    """Whether one of the goldens that are offered in the dtype shows wrong numbers or shapes."""
    # A `y` of the wrong shape makes the backward pass raise, which would prove nothing.
    for golden, scope in product(goldens, ("training", "forward")):
        if dtype in golden.dtypes:
            backend.scope = scope
            if judge(golden, replay(backend, golden.case, dtype), dtype, scope).status == "fail":
                return True
    return False


EFFECTIVE = sorted(OPTIONS.keys() - NO_EFFECT - SHAPE_ONLY)


@pytest.mark.parametrize(("kind", "name"), EFFECTIVE)
def test_ignoring_an_option_fails_a_golden_in_each_dtype(kind, name, goldens):
    using = setting(goldens, kind, name)
    missed = {dtype for dtype in EPS if not caught(ignoring(kind, name), using, dtype)}
    assert missed == {dtype for dtype, options in UNTESTED.items() if (kind, name) in options}


@pytest.mark.parametrize(("kind", "name"), [option for option in EFFECTIVE if confusions(*option)])
def test_reading_a_named_value_as_another_fails_a_golden_in_each_dtype(kind, name, goldens):
    missed = []
    for value, other in confusions(kind, name):
        using = [golden for golden in goldens if value in values_in(golden.case, kind, name)]
        backend = confusing(kind, name, value, other)
        dtypes = EPS.keys() - HALF if {value, other} == ALIKE_IN_16_BITS else EPS
        missed += [f"{value} as {other} in {d}" for d in dtypes if not caught(backend, using, d)]
    assert missed == []


@pytest.mark.parametrize(("kind", "name"), sorted(SHAPE_ONLY))
def test_an_option_that_only_gives_a_shape_is_set_in_each_dtype(kind, name, goldens):
    assert {dtype for golden in setting(goldens, kind, name) for dtype in golden.dtypes} == set(EPS)


class AlwaysPositive(Arithmetic):
    """Gives ReLU the slope 1 on both sides of its kink."""

    def sign(self, z):
        return np.ones_like(z)


@pytest.mark.parametrize("kind", [kind for kind, name in OPTIONS if name == "activation"])
def test_bfloat16_alone_catches_a_missing_relu_in_each_family(kind, goldens):
    family = [golden for golden in goldens if family_of(golden.case.id) == kind]
    using = [golden for golden in family if "relu" in values_in(golden.case, kind, "activation")]
    assert not caught(NumpyBackend(), using, "bfloat16")
    assert caught(confusing(kind, "activation", "relu", "linear"), using, "bfloat16")

    backward_only = NumpyBackend()
    backward_only.arithmetic = AlwaysPositive
    assert caught(backward_only, using, "bfloat16")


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
    causes = ("has shape", "is missing", "nothing takes")
    assert any(cause in refusal for cause in causes for refusal in refusals), refusals
