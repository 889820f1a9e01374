"""A backend that accepts an option and ignores it fails some golden."""

import pytest
from msgspec import NODEFAULT
from msgspec.structs import fields, replace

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

# These say only what shape an array has. A backend can as well read that off the array.
SHAPE_ONLY = {
    ("dense", "units"),
    ("weightnorm_dense", "units"),
    ("conv", "filters"),
    ("conv_transpose", "filters"),
    ("row_conv", "context"),
    ("embedding", "rows"),
    ("embedding", "units"),
    ("biaffine", "units"),
    ("dropout", "shared_axes"),
}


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
    ignoring = misreading(
        [kind], lambda _: True, lambda options: {name: ignored(OPTIONS[kind, name], options[name])}
    )["backend"]()
    statuses = (
        judge(golden, replay(ignoring, golden.case, "float32"), "float32").status
        for golden in setting(goldens, kind, name)
    )
    assert any(status in ("fail", "error") for status in statuses)


@pytest.mark.parametrize(("kind", "name"), sorted(SHAPE_ONLY))
def test_an_option_that_only_gives_a_shape_is_held_to_the_arrays(kind, name, goldens):
    case = next(setting(goldens, kind, name)).case
    nodes = tuple(
        replace(
            node, options=node.options | {name: ignored(OPTIONS[kind, name], node.options[name])}
        )
        if node.op == kind
        else node
        for node in case.nodes
    )
    with pytest.raises(InvalidCase, match=r"has shape|must divide"):
        plan(replace(case, nodes=nodes))
