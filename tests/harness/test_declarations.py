"""What generic code derives from an op's declaration holds for instances that it draws."""

import pytest

from backproof.backends.numpy import NumpyBackend
from backproof.explore.dice import Dice
from backproof.explore.drafts import Subject, draw
from backproof.explore.limits import Limits
from backproof.interface.replay import replay
from backproof.judge.finite_difference import Line
from backproof.model.options import op_of, rule_of
from backproof.model.plan import plan
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.declaration import defaults
from backproof.tensors.names import parse

DRAWS = 25


def drawn(kind, draws=DRAWS):
    """Of one node and one step, on plain data."""
    plain = dict.fromkeys(("before", "after", "data", "layout", "inference", "loss", "optimizer"))
    held = plain | {"steps": 1, "frozen": None}
    subject = Subject(kind, "float64", Limits())
    return [draw(subject, Dice(n), held).case for n in range(draws)]


def computed(case):
    done = replay(NumpyBackend(), case, "float64")
    assert done.status is None, done.output
    return done.steps


@pytest.mark.parametrize("kind", [*OPS, *OPTIMIZERS])
def test_the_reference_runs_drawn_instances_that_vary(kind):
    # An option that only one of an op's functions takes is rarely drawn.
    cases = drawn(kind, 4 * DRAWS)
    for case in cases[:DRAWS]:
        for tensors, planned in zip(computed(case).values(), plan(case), strict=True):
            assert {k: v.shape for k, v in tensors.items()} == {
                k: v.shape for k, v in planned.items()
            }
    options = [rule_of(c.optimizer) if c.optimizer else op_of(c.nodes[0]) for c in cases]
    names = list(defaults(type(options[0])))
    varied = [name for name in names if len({getattr(one, name) for one in options}) > 1]
    assert len(varied) >= 0.7 * len(names)


@pytest.mark.parametrize("kind", OPS)
def test_the_reference_agrees_with_a_finite_difference(kind):
    for case in drawn(kind)[:8]:
        line = Line(case, computed(case)[0])
        slope = line.measured(lambda moved: computed(moved)[0], 1e-7)
        allowed = 1e-6 * line.claimed.magnitude + 1e-14 * slope.magnitude
        assert abs(slope.value - line.claimed.value) <= allowed, case.nodes


@pytest.mark.parametrize("kind", OPS)
def test_axes_of_one_name_have_one_size(kind):
    for case in drawn(kind):
        op, sizes = op_of(case.nodes[0]), {}
        for name, tensor in (case.initial | case.steps[0].tensors).items():
            port = op.inputs.get(parse(name).tensor)
            if port and port.broadcasts:
                continue
            axes = op.axes(parse(name).tensor)
            at = axes.index("...") if "..." in axes else len(axes)
            assert tensor.ndim == len(axes) or at < len(axes), name
            for number, axis in enumerate(axes):
                size = (
                    tensor.shape[number if number < at else number - len(axes)]
                    if number != at
                    else 0
                )
                # This one differs from layer to layer.
                assert axis == "input features" or sizes.setdefault(axis, size) == size, (
                    name,
                    axis,
                )
