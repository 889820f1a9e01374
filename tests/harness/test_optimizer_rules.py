"""What the goldens cannot show of the optimizers: refusals, and where an overflow may be stored."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from backproof.backends.numpy import NumpyBackend
from backproof.generate.authoring import case, optimizer, step
from backproof.interface.replay import replay
from backproof.model.case import map_arrays
from backproof.model.features import features_of
from backproof.store.codec import decode, encode
from backproof.store.seal import Unreadable
from backproof.system.errors import InvalidCase


def one_step(rule, shape):
    initial, steps = {"params/weight/w": shape}, [step(learning_rate=0.5)]
    return case("mine/rule", optimizer=rule, initial=initial, steps=steps)


@pytest.mark.parametrize("shape", [(3,), (2, 3, 4)])
def test_muon_refuses_a_weight_that_is_no_matrix(shape):
    with pytest.raises(InvalidCase, match="params/weight/w: muon updates only matrices"):
        one_step(optimizer("muon", momentum=0.5, epsilon=1e-7), shape)


def test_an_interval_needs_a_loss_scale():
    with pytest.raises(InvalidCase, match="growth_interval needs loss_scale"):
        one_step(optimizer("sgd", growth_interval=3), (2,))


@pytest.mark.parametrize(
    ("id", "features"),
    [
        ("adam-loss-scale", {"adam.loss_scale", "adam.growth_interval"}),
        ("adam-no-grad-weight-count", {"adam.step_count=weight", "step.no_grad"}),
        ("adam-corrected", set()),
    ],
)
def test_a_new_option_of_an_old_rule_is_a_feature(suite, id, features):
    assert features_of(suite.load(f"optimizer/{id}").case) == features


@pytest.mark.parametrize(
    ("id", "tensor"),
    [("adam-corrected", "params/grad/vector"), ("sgd-loss-scale-nan", "params/weight/first")],
)
def test_only_a_gradient_under_a_loss_scale_may_be_stored_as_overflowed(suite, id, tensor):
    golden = suite.load(f"optimizer/{id}")
    spoilt = map_arrays(golden.case, lambda name, x: x + np.inf if name == tensor else x)
    with pytest.raises(Unreadable, match="not finite"):
        decode(encode(dataclasses.replace(golden, case=spoilt)))


def test_a_skipped_step_changes_no_bit_of_the_reference(suite):
    scaled = suite.load("optimizer/adam-loss-scale").case
    steps = replay(NumpyBackend(), replace(scaled, steps=scaled.steps[:2]), "bfloat16").steps
    np.testing.assert_equal(steps[1], steps[0])
