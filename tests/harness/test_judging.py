"""Wrong answers fail and right ones pass. The backends here replay a golden, with one change."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from backproof import Backend, Unsupported
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.judge.targets import CHUNK, Target
from backproof.results.tolerance import STANDARD, Tolerance
from backproof.tensors.dtypes import DTYPES

MODEL = "model/gru-between-dense"
OUTPUT, GRAD, SLOT = "head/output/y", "gru/grad/kernel_l0", "gru/slot/kernel_l0.m"


@pytest.fixture(scope="module")
def golden(suite):
    return suite.load(MODEL)


def answers(golden):
    return [
        {name: value.copy() for name, value in golden.expected.get(step, {}).items()}
        for step in range(len(golden.case.steps))
    ]


def verdict(golden, steps, dtype="float32", scope="training", tolerance=STANDARD):
    class Canned(Backend):
        def run(self, case, dtype):
            return steps

    Canned.scope = scope
    return judge(golden, replay(Canned(), golden.case, dtype), dtype, scope, tolerance)


def scale(golden, dtype, step, index):
    """An element's scale, by the rule of docs/goldens.md."""
    code = golden.element_scales[dtype][step][GRAD].reshape(golden.expected[step][GRAD].shape)[
        index
    ]
    return golden.scales[step][GRAD] * 2 ** ((int(code) - 128) / 4)


def then(steps, error):
    yield from steps
    raise error


def test_the_golden_itself_passes(golden):
    result = verdict(golden, answers(golden))
    assert (result.status, result.worst, result.message) == ("pass", 0, "")


@pytest.mark.parametrize("dtype", DTYPES)
def test_zeros_fail(golden, dtype):
    zeros = [{name: 0 * value for name, value in step.items()} for step in answers(golden)]
    result = verdict(golden, zeros, dtype)
    assert result.status == "fail"
    assert result.worst > 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("tolerance", [STANDARD, Tolerance(rtol=1e308, atol=1.7e308)])
def test_a_number_that_is_not_finite_fails_at_any_tolerance(golden, value, tolerance):
    steps = answers(golden)
    steps[2][GRAD][3, 4] = value
    with np.errstate(over="ignore"):
        result = verdict(golden, steps, tolerance=tolerance)
    assert (result.status, result.worst, result.divergence.actual) == ("fail", None, None)
    assert f"step 2: {GRAD}[3, 4] is {value}" in result.message


@pytest.mark.parametrize(
    ("name", "reshape"),
    [
        (GRAD, np.transpose),
        (GRAD, np.ravel),
        (GRAD, lambda value: value[:0]),
        (GRAD, lambda value: value[None]),
        ("gru/output/h_n", lambda value: value[0]),
        ("loss", lambda value: value[None]),
    ],
)
def test_a_wrong_shape_fails_even_if_it_broadcasts(golden, name, reshape):
    steps = answers(golden)
    steps[0][name] = reshape(steps[0][name])
    result = verdict(golden, steps)
    assert result.status == "fail"
    assert f"{name} has shape {list(steps[0][name].shape)}, expected" in result.message


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (lambda steps: [], "fail", "yielded 0 of 3 steps"),
        (lambda steps: steps[:2], "fail", "yielded 2 of 3 steps"),
        (lambda steps: [*steps, steps[2]], "fail", "more than the case's 3 steps"),
        (lambda steps: [{}, {}, {}], "fail", f"step 0: {OUTPUT} is missing"),
        (lambda steps: None, "error", "must yield"),
        (lambda steps: steps[0], "error", "must yield"),
        (lambda steps: [None] * 3, "error", "step 0 is a NoneType"),
    ],
)
def test_each_step_must_be_yielded_once(golden, change, status, message):
    result = verdict(golden, change(answers(golden)))
    assert result.status == status
    assert message in result.message


def test_steps_that_are_not_stored_still_count(suite):
    long = suite.load("optimizer/adam-long")
    steps = answers(long)
    assert verdict(long, steps).status == "pass"
    assert verdict(long, [step for step in steps if step]).status == "fail"


def test_only_inner_tensors_and_slots_may_be_missing(golden):
    inner = {"projection/output/y", "gru/output/y", "gru/output/h_n", "head/dx/x", "gru/dx/x"}
    for name in golden.expected[1]:
        steps = answers(golden)
        del steps[1][name]
        result = verdict(golden, steps)
        optional = name in inner or "/slot/" in name
        wanted = ("pass", "") if optional else ("fail", f"step 1: {name} is missing")
        assert (result.status, result.message) == wanted


def test_every_tensor_that_is_given_is_compared(golden):
    for name in golden.expected[2]:
        steps = answers(golden)
        steps[2][name] += 0.5
        result = verdict(golden, steps)
        assert (result.status, result.divergence.tensor) == ("fail", name)


def test_a_misspelt_slot_is_an_error(golden):
    steps = answers(golden)
    steps[0]["gru/slot/kernel_l0.mm"] = steps[0].pop(SLOT)
    result = verdict(golden, steps)
    assert result.status == "error"
    assert f"Did you mean {SLOT}" in result.message


@pytest.mark.parametrize("value", [None, "1.5", 1j, True, [[1], [1, 2]]])
def test_a_value_must_hold_real_numbers(golden, value):
    steps = answers(golden)
    steps[0]["loss"] = value
    result = verdict(golden, steps)
    assert result.status == "error"
    assert result.message.startswith("step 0: loss")


@pytest.mark.parametrize(("fraction", "status"), [(0.9, "pass"), (1.1, "fail"), (-1.1, "fail")])
@pytest.mark.parametrize(
    ("dtype", "k", "eps", "tiny"),
    [
        ("float64", 32, 2**-52, 0),
        ("float32", 32, 2**-23, 0),
        ("float16", 4, 2**-10, 2**-14),
        ("bfloat16", 4, 2**-7, 0),
    ],
)
def test_one_element_at_the_edge_of_the_tolerance(golden, dtype, k, eps, tiny, fraction, status):
    steps = answers(golden)
    steps[1][GRAD][6, 8] += fraction * k * eps * (scale(golden, dtype, 1, (6, 8)) + tiny)
    result = verdict(golden, steps, dtype)
    assert result.status == status
    assert result.worst == pytest.approx(abs(fraction), rel=0.02)
    if status == "fail":
        found = result.divergence
        assert (found.step, found.tensor, found.index, found.wrong) == (1, GRAD, (6, 8), 1)


@pytest.mark.parametrize(("fraction", "status"), [(0.99, "pass"), (1.01, "fail")])
@pytest.mark.parametrize(
    ("tolerance", "allowed"),
    [
        (Tolerance(k=1000), lambda value, scale: 1000 * 2**-23 * scale),
        (Tolerance(atol=1e-10), lambda value, scale: 1e-10),
        (Tolerance(rtol=0.1), lambda value, scale: 0.1 * value),
        (Tolerance(rtol=0.1, atol=1e-4), lambda value, scale: 1e-4 + 0.1 * value),
    ],
)
def test_an_override_replaces_the_rule(golden, tolerance, allowed, fraction, status):
    steps = answers(golden)
    room = allowed(abs(steps[0][GRAD][0, 0]), scale(golden, "float32", 0, (0, 0)))
    steps[0][GRAD][0, 0] += fraction * room
    assert verdict(golden, steps, tolerance=tolerance).status == status


def test_the_last_element_of_a_large_tensor_counts():
    actual = np.zeros(2 * CHUNK + 1)
    actual[-1] = 3
    assert Target(0, "large", np.zeros_like(actual), True, 1.0).worst(actual) == 3


def test_an_exact_tensor_may_not_be_off_by_one_bit(golden):
    exact = replace(golden, case=msgspec.structs.replace(golden.case, exact=(OUTPUT,)))
    steps = answers(golden)
    for step in steps:
        step[OUTPUT] = step[OUTPUT].astype(np.float32)
    assert verdict(exact, steps).status == "pass"
    steps[0][OUTPUT].view(np.uint32)[0, 0, 0] ^= 1
    assert verdict(golden, steps).status == "pass"
    assert verdict(exact, steps, tolerance=Tolerance(atol=1)).status == "fail"


def test_a_master_copy_is_needed_only_behind_a_16_bit_weight(suite):
    golden = suite.load("optimizer/multi-momentum-masters-mixed")
    steps = [{k: v for k, v in step.items() if "/master/" not in k} for step in answers(golden)]
    assert verdict(golden, steps).status == "pass"
    assert verdict(golden, steps, "float16").message == "step 0: params/master/b is missing"
    steps = answers(golden)
    steps[0]["params/master/b"] = steps[0]["params/master/b"].astype(np.float16)
    assert verdict(golden, steps, "float16").divergence.tensor == "params/master/b"


def test_the_first_tensor_computed_is_blamed_and_not_the_worst(golden):
    steps = [dict(reversed(step.items())) for step in answers(golden)]
    steps[1]["head/grad/bias"] += 0.01
    steps[1][GRAD] += 100
    steps[2][OUTPUT] += 100
    found = verdict(golden, steps).divergence
    assert (found.step, found.tensor) == (1, "head/grad/bias")


def test_unsupported_does_not_hide_a_wrong_step(golden):
    first = answers(golden)[:1]
    result = verdict(golden, then(first, Unsupported("one step only")))
    assert (result.status, result.message) == ("unsupported", "one step only")
    first[0][GRAD] *= -1
    assert verdict(golden, then(first, Unsupported("one step only"))).status == "fail"


@pytest.mark.parametrize("error", [RuntimeError("late"), SystemExit(0)])
def test_raising_after_the_last_step_is_an_error(golden, error):
    result = verdict(golden, then(answers(golden), error))
    assert result.status == "error"
    assert type(error).__name__ in result.message


def test_buffers_may_be_reused(golden):
    def reusing():
        buffers = answers(golden)[0]
        for step in answers(golden):
            for name, value in step.items():
                buffers[name][...] = value
            yield buffers
        for buffer in buffers.values():
            buffer[...] = np.nan

    assert verdict(golden, reusing()).status == "pass"


def test_the_forward_scope_is_judged_on_outputs_up_to_the_first_update(golden):
    right = golden.expected[0][OUTPUT]
    assert verdict(golden, [{OUTPUT: right}], scope="forward").status == "pass"
    assert verdict(golden, [{OUTPUT: right}] * 3, scope="forward").status == "pass"
    assert verdict(golden, [{OUTPUT: right}], scope="training").status == "fail"
    assert verdict(golden, [{OUTPUT: -right}], scope="forward").status == "fail"
    assert verdict(golden, [{}], scope="forward").status == "fail"
    assert verdict(golden, [], scope="forward").status == "fail"


@pytest.mark.parametrize(
    ("id", "scope"), [("optimizer/adam-long", "forward"), (MODEL, "placement")]
)
def test_a_case_outside_the_scope_is_not_a_pass(suite, id, scope):
    golden = suite.load(id)
    result = verdict(golden, answers(golden), scope=scope)
    assert result.status == "unsupported"
    assert scope in result.message
